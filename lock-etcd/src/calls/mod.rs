//! The backend's calls, each as a few steps on one lock's entries.

pub(crate) mod client;

mod acquire;
mod admin;
mod hold;

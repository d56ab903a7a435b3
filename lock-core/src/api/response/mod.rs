//! What a remote client is told about a [`LockError`](crate::LockError), in each framework's terms.

#![cfg(any(feature = "actix-web", feature = "http", feature = "tonic"))]

#[cfg(feature = "actix-web")]
mod actix;
#[cfg(feature = "axum")]
mod axum;
#[cfg(feature = "http")]
mod http;
mod reply;
#[cfg(test)]
mod tests;
#[cfg(feature = "tonic")]
mod tonic;

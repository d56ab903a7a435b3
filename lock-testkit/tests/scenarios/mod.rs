//! Tests that several backends include, each as far as it applies. A backend supplies
//! `distance::Site`, `distance::backend` and `stalls::stall`.

pub(crate) mod steps;

mod distance;
mod places;
mod pushed;
mod stalls;

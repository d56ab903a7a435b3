//! Tests that the Redis and PostgreSQL backends both include. Each supplies `distance::Site`,
//! `distance::backend` and `stalls::stall`.

pub(crate) mod steps;

mod distance;
mod stalls;

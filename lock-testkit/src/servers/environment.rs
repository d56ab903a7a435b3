//! Settings from the environment.

use std::env;

/// An environment variable that is set and not empty.
pub(super) fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

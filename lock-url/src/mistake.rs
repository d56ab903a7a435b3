//! What is wrong with a URL.

use lock_core::BackendError;

/// What is wrong with a URL, in words that quote none of it.
#[derive(Debug)]
pub struct Mistake(String);

impl Mistake {
    /// A mistake that `problem` describes.
    pub fn new(problem: impl Into<String>) -> Self {
        Self(problem.into())
    }

    /// The same, for one that a password which was not escaped could cause.
    pub fn of_escaping(problem: &str) -> Self {
        Self(format!(
            "{problem}. In a password or a name, percent-encode any of `@ / ? & =` (`@` is %40)"
        ))
    }

    /// The error for a URL of `store`.
    pub fn in_url_of(self, store: &str) -> BackendError {
        BackendError::refused(format!("invalid {store} URL: {}", self.0))
    }
}

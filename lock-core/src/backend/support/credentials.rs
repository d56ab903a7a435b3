//! Logins whose passwords expire.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::backend::error::BackendError;

/// How long a connection waits for the callback when it has an earlier answer to go on with.
const USUAL_WAIT: Duration = Duration::from_millis(500);

/// After this long the callback's future is dropped.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// What a backend's credentials callback gives.
#[derive(Clone)]
#[non_exhaustive]
pub struct Credentials {
    /// With `None`, the address's own user logs in.
    pub username: Option<String>,
    /// The password or token.
    pub password: String,
}

impl Credentials {
    /// A password for the user that the address names.
    pub fn password(password: impl Into<String>) -> Self {
        Self { username: None, password: password.into() }
    }

    /// A user and that user's password.
    pub fn login(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { username: Some(username.into()), password: password.into() }
    }
}

type Cause = Box<dyn Error + Send + Sync>;
type Callback = dyn Fn() -> BoxFuture<'static, Result<Credentials, Cause>> + Send + Sync;

/// A credentials callback. While it fails or is slow, its last answer stands in, since that may
/// still be good and holders depend on new connections.
#[derive(Clone)]
pub struct CredentialSource {
    callback: Arc<Callback>,
    last: Arc<Mutex<Option<Credentials>>>,
}

impl CredentialSource {
    /// Wraps `callback`, and does not call it yet.
    pub fn new<Answer, E>(callback: impl Fn() -> Answer + Send + Sync + 'static) -> Self
    where
        Answer: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<Cause>,
    {
        let callback = move || callback().map_err(|error| error.into()).boxed();
        Self { callback: Arc::new(callback), last: Arc::default() }
    }

    /// The credentials for a new connection.
    ///
    /// # Errors
    /// The callback has never given any.
    ///
    /// # Cancel safety
    /// The callback runs on, and its answer is kept.
    pub async fn get(&self) -> Result<Credentials, BackendError> {
        let (Self { callback, last }, earlier) = (self.clone(), self.last.lock().clone());
        let asking = tokio::spawn(async move {
            let answer = timeout(LONGEST_WAIT, callback()).await??;
            Ok::<_, Cause>(last.lock().insert(answer).clone())
        });
        let wait = if earlier.is_some() { USUAL_WAIT } else { LONGEST_WAIT };
        let answer: Result<_, Cause> = async { timeout(wait, asking).await?? }.await;
        answer.or_else(|error| {
            let error =
                BackendError::unavailable(format!("the credentials callback failed: {error}"));
            let earlier = earlier.ok_or_else(|| error.clone())?;
            tracing::warn!(%error, "connecting to the lock store with the last credentials");
            Ok(earlier)
        })
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("username", &self.username).finish_non_exhaustive()
    }
}

impl fmt::Debug for CredentialSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CredentialSource").finish_non_exhaustive()
    }
}

//! What a caller asks for, and the limits on it.

use std::time::Duration;

use crate::backend::limits::{
    MAX_KEY_BYTES, MAX_KEYS, MAX_LABEL_BYTES, MAX_PERMITS, MAX_TTL, MIN_TTL,
};
use crate::backend::{Capabilities, Mode};
use crate::error::{LockError, UNNAMED};
use crate::time::Length;

/// The options that shape a lease.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseOptions {
    /// Stands for the key in logs and metrics, since keys are many and may hold secrets.
    pub(crate) name: &'static str,
    /// Whether errors show the key all the same.
    pub(crate) shows_key: bool,
    pub(crate) mode: Mode,
    pub(crate) ttl: Length,
    pub(crate) renew: bool,
    /// A leader's, which is meant to last.
    pub(crate) is_term: bool,
    pub(crate) min_hold: Length,
    pub(crate) max_hold: Length,
}

impl LeaseOptions {
    pub(crate) fn new(ttl: Duration, shows_key: bool) -> Self {
        Self {
            name: UNNAMED,
            shows_key,
            mode: Mode::Exclusive,
            ttl: ttl.into(),
            renew: true,
            is_term: false,
            min_hold: Duration::ZERO.into(),
            max_hold: Duration::MAX.into(),
        }
    }

    /// A fixed lease and a `min_hold` count from the body's start, so those calls ask afresh.
    pub(crate) fn takes_handoffs(&self) -> bool {
        self.renew && self.min_hold == Length::ZERO
    }

    /// Finishes an error for the caller who gave these options.
    pub(crate) fn describe(&self, error: LockError) -> LockError {
        error.about(self.name, self.shows_key)
    }

    pub(crate) fn check(
        &self,
        keys: &[String],
        label: Option<&str>,
        backend: &Capabilities,
    ) -> Result<(), LockError> {
        keys.iter().try_for_each(|key| check_key(key)).map_err(|error| self.describe(error))?;
        let lacks = |feature: &str| format!("this backend does not support {feature}");
        let reason = match self.mode {
            _ if keys.len() > MAX_KEYS => {
                let reason = format!("one call takes at most {MAX_KEYS} keys");
                return Err(self.describe(LockError::invalid_keys(&keys[0], reason)));
            }
            _ if !(Length::from(MIN_TTL)..=MAX_TTL.into()).contains(&self.ttl) => {
                format!("ttl must be from 50 ms to 30 days, not {:?}", self.ttl.get())
            }
            _ if self.min_hold > MAX_TTL.into() => {
                format!("min_hold must be at most 30 days, not {:?}", self.min_hold.get())
            }
            _ if self.max_hold == Length::ZERO => "max_hold must be above zero".to_owned(),
            _ if label.is_some_and(|label| label.len() > MAX_LABEL_BYTES) => {
                format!("a label takes at most {MAX_LABEL_BYTES} bytes")
            }
            Mode::Permits(permits) if !(1..=MAX_PERMITS).contains(&permits) => {
                format!("permits must be from 1 to {MAX_PERMITS}, not {permits}")
            }
            Mode::Permits(_) if !backend.permits => lacks("permits"),
            Mode::Shared if !backend.shared => lacks("shared locks"),
            Mode::Observer if !backend.queue => lacks("wait_free"),
            _ if self.min_hold != Length::ZERO && !backend.min_hold => lacks("min_hold"),
            _ => return Ok(()),
        };
        Err(self.describe(LockError::invalid(keys.first().map_or("", String::as_str), reason)))
    }
}

pub(crate) fn check_key(key: &str) -> Result<(), LockError> {
    if (1..=MAX_KEY_BYTES).contains(&key.len()) {
        return Ok(());
    }
    let reason = format!("a key takes 1 to {MAX_KEY_BYTES} bytes, not {}", key.len());
    Err(LockError::invalid_keys(key, reason))
}

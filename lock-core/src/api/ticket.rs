//! A held lock as text, which one other call may adopt.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::guard::LockGuard;
use super::manager::LockManager;
use crate::backend::{Mode, Predecessor, Purpose, round_up};
use crate::call::{NO_TICKETS, Pick};
use crate::error::LockError;
use crate::lease::OneKey;
use crate::meters::Ending;

const VERSION: &str = "dlt1";

/// A lock that nobody renews, until [`LockManager::adopt`] is given this ticket's text.
///
/// Whoever has the text can take the lock, and read its key, so keep it secret. It has only letters,
/// digits and dots. `Debug` does not show it.
#[derive(Clone, PartialEq, Eq)]
#[must_use = "the lock stays taken until it is adopted or its lease runs out"]
pub struct Ticket {
    key: String,
    mode: Mode,
    ttl_millis: u64,
    holder: Predecessor,
}

impl LockGuard<OneKey> {
    /// Gives the lock up to whoever adopts the ticket. Until then it stays taken for what is left
    /// of its lease, which is at least about two thirds of `ttl`.
    ///
    /// # Errors
    /// [`LockError::Lost`]. Or [`LockError::Invalid`] if the backend has no tickets, or the guard has
    /// a `min_hold` or is lent; the guard is then dropped.
    ///
    /// # Cancel safety
    /// It ends when it is first polled.
    pub async fn into_ticket(mut self) -> Result<Ticket, LockError> {
        let fence = self.fence();
        let ownership = self.ownership.take().expect("a guard on one key holds it");
        let (claimant, options) = (Arc::clone(&ownership.hold.claimant), ownership.hold.options);
        let refuse = |reason| Err(options.describe(LockError::invalid(&claimant.key, reason)));
        let handed = match ownership.manager.backend.capabilities.tickets {
            false => refuse(NO_TICKETS),
            true if !options.min_hold.get().is_zero() => refuse("a ticket cannot keep a min_hold"),
            true => ownership.hand_over(),
        };
        self.span.finish(handed.as_ref().map_or_else(Ending::of, |()| Ending::Ok));
        handed.map(|()| Ticket {
            key: claimant.key.clone(),
            mode: options.mode,
            ttl_millis: round_up(options.ttl.get(), Duration::from_millis(1)),
            holder: Predecessor { owner: claimant.owner(), fence },
        })
    }
}

impl LockManager {
    /// Takes over the lock that `ticket` stands for, with a whole lease and a higher fencing token.
    /// It works once, in any process, however often the ticket is delivered.
    ///
    /// # Errors
    /// [`LockError::Lost`] if the ticket has been used, or its lease has ended.
    /// [`LockError::Invalid`] if the text is no ticket, or the backend has none. Otherwise as for
    /// [`acquire`](crate::LockRequest::acquire).
    ///
    /// # Cancel safety
    /// If the future is dropped, the ticket is either still good, or used up and its lock released.
    pub async fn adopt(&self, ticket: &str) -> Result<LockGuard, LockError> {
        let malformed =
            || LockError::invalid_keys("", "this is not the text of a lock ticket".into());
        let Ticket { key, mode, ttl_millis, holder } =
            Ticket::parse(ticket).ok_or_else(malformed)?;
        let mut request = self.lock(key).name("ticket").ttl(Duration::from_millis(ttl_millis));
        request.call.options.mode = mode;
        request.call.pick = Pick::Adopted(Arc::new(Purpose::Adoption(holder)));
        request.acquire().await
    }
}

impl Ticket {
    fn parse(text: &str) -> Option<Self> {
        let fields: Vec<&str> = text.trim().splitn(7, '.').collect();
        let [VERSION, owner, fence, mode, ttl, key] = fields[..] else { return None };
        let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        let key = key
            .as_bytes()
            .chunks(2)
            .map(byte)
            .collect::<Option<_>>()
            .filter(|_| key.len() % 2 == 0)?;
        Some(Self {
            key: String::from_utf8(key).ok()?,
            mode: match mode {
                "x" => Mode::Exclusive,
                "s" => Mode::Shared,
                permits => Mode::Permits(permits.parse().ok()?),
            },
            ttl_millis: ttl.parse().ok()?,
            holder: Predecessor { owner: owner.parse().ok()?, fence: fence.parse().ok()? },
        })
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{VERSION}.{}.{}.", self.holder.owner, self.holder.fence)?;
        match self.mode {
            Mode::Permits(permits) => write!(f, "{permits}")?,
            Mode::Shared => f.write_str("s")?,
            _ => f.write_str("x")?,
        }
        write!(f, ".{}.", self.ttl_millis)?;
        self.key.bytes().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_keeps_its_form_and_no_damage_to_it_panics() {
        let text = "dlt1.000000000000000000000000000000ab.42.3.30000.6b2ec3a9";
        let ticket = Ticket::parse(&format!(" {text}\n")).unwrap();
        assert_eq!((&*ticket.key, ticket.mode, ticket.holder.fence), ("k.é", Mode::Permits(3), 42));
        assert_eq!(
            (ticket.to_string(), format!("{ticket:?}")),
            (text.into(), "Ticket { .. }".into())
        );

        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let (at, noise) =
                (random.usize(..text.len()), random.choice(["", ".", "é", "0", "x"]).unwrap());
            let damaged =
                format!("{}{noise}{}", &text[..at], &text[random.usize(at..=text.len())..]);
            if let Some(read) = Ticket::parse(&damaged) {
                assert_eq!(Ticket::parse(&read.to_string()), Some(read));
            }
        }
    }
}

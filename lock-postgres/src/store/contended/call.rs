//! One call on a row of either form, as `apply.sql` takes it and answers it.

use std::sync::Arc;
use std::time::Duration;

use lock_core::backend::{Acquisition, Claim, Release, Renewal, Revocation};
use serde::{Deserialize, Serialize};

use crate::store::numbers::{bigint, micros};
use crate::store::record::Who;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verb {
    Acquire,
    Renew,
    Release,
    /// Of all holders, or of the one with this token.
    #[serde(skip)]
    Revoke(Revocation, Option<u64>),
}

/// How a waiter is told that its turn has come.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Route {
    /// The backend that it asked through.
    pub(super) client: i64,
    /// That backend's listener on the waiter's runtime.
    pub(super) channel: i64,
    /// Whether notifications are known to reach that listener.
    pub(super) listening: bool,
}

pub(super) struct Call {
    pub(super) verb: Verb,
    pub(super) claim: Claim,
    pub(super) route: Route,
}

#[derive(Serialize)]
pub(super) struct Argument {
    call: usize,
    owner: String,
    verb: Verb,
    length: i64,
    #[serde(flatten)]
    acquire: Option<AcquireArgument>,
}

#[derive(Serialize)]
struct AcquireArgument {
    place: Option<i64>,
    alive_for: i64,
    ticket: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    predecessor: Option<String>,
    who: Who,
    route: Route,
}

impl Call {
    /// `index` names the call in its answer.
    pub(super) fn argument(&self, index: usize) -> Argument {
        let Self { verb, claim, route } = self;
        let length: Duration = match verb {
            Verb::Acquire => claim.lease(),
            Verb::Renew => claim.ttl(),
            Verb::Release | Verb::Revoke(..) => claim.min_hold(),
        };
        let acquire = (*verb == Verb::Acquire).then(|| AcquireArgument {
            place: claim.place().map(micros),
            alive_for: micros(claim.alive_for()),
            ticket: claim.ticket().map(bigint),
            predecessor: claim.predecessor().map(|it| format!("{} {}", it.owner, it.fence)),
            who: Who::new(claim.mode(), &claim.caller()),
            route: *route,
        });
        let owner = claim.owner().to_string();
        Argument { call: index, owner, verb: *verb, length: micros(length), acquire }
    }
}

#[derive(Clone)]
pub(super) enum Answer {
    /// A word of the statement's, and a token, a ticket or a count.
    Applied(Arc<str>, u64),
    NoRow,
    /// Nothing was done, and it may work in a moment.
    Later,
}

pub(super) fn acquisition(word: &str, number: u64) -> Acquisition {
    match word {
        "granted" => Acquisition::Granted { fence: number },
        "queued" => Acquisition::Queued { ticket: number, notified: true },
        "vacant" => Acquisition::Vacant,
        _ => Acquisition::Busy,
    }
}

pub(super) fn renewal(word: &str) -> Renewal {
    match word {
        "done" => Renewal::Renewed,
        "revoked" => Renewal::Revoked,
        _ => Renewal::NotHeld,
    }
}

pub(super) fn release(word: &str) -> Release {
    match word {
        "done" => Release::Released,
        "revoked" => Release::Revoked,
        _ => Release::NotHeld,
    }
}

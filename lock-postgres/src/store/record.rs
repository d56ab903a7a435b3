//! How a key's holders and waiters are written in its row.

use std::collections::{BTreeMap, HashMap};

use lock_core::backend::OwnerToken;
use lock_core::backend::admission::{Entry, KeyState};
use lock_core::{BackendError, Caller, HolderState, Mode};
use serde::{Deserialize, Serialize};

use super::batch::bigint;

/// The columns that hold a key's state. All are null when there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Columns {
    pub(crate) expires: Option<i64>,
    pub(crate) body: Option<Vec<u8>>,
    pub(crate) owner: Option<Vec<u8>>,
    pub(crate) fence: Option<i64>,
    pub(crate) since: Option<i64>,
}

/// How a waiter is told that its turn has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Route {
    /// The backend that it asked through.
    pub(crate) client: i64,
    /// That backend's listener on the waiter's runtime.
    pub(crate) channel: i64,
    /// Whether notifications are known to reach that listener.
    pub(crate) listening: bool,
}

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) state: KeyState,
    pub(crate) routes: HashMap<OwnerToken, Route>,
}

/// The body of the plain form.
#[derive(Serialize, Deserialize)]
struct Who {
    mode: String,
    host: String,
    process: u32,
    function: String,
    label: Option<String>,
}

/// The body of the general form.
#[derive(Serialize, Deserialize)]
struct Crowd {
    holders: Vec<Member>,
    waiters: Vec<Member>,
}

#[derive(Serialize, Deserialize)]
struct Member {
    owner: String,
    #[serde(with = "State")]
    state: HolderState,
    number: u64,
    since: u64,
    expires: u64,
    who: Who,
    route: Option<Route>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "HolderState", rename_all = "lowercase")]
enum State {
    Active,
    Revoked,
    Lingering,
}

pub(crate) fn owner_bytes(owner: OwnerToken) -> Vec<u8> {
    u128::from(owner).to_be_bytes().to_vec()
}

pub(crate) fn lone_body(mode: Mode, caller: &Caller) -> Vec<u8> {
    json(&Who::new(mode, caller))
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("structs of strings and numbers always serialise")
}

impl Record {
    pub(crate) fn read(columns: &Columns) -> Result<Self, BackendError> {
        Self::parse(columns)
            .ok_or_else(|| BackendError::refused("this key's row in the lease table is malformed"))
    }

    fn parse(columns: &Columns) -> Option<Self> {
        let Some(body) = &columns.body else { return Some(Self::default()) };
        let crowd = match &columns.owner {
            None => serde_json::from_slice(body).ok()?,
            Some(owner) => {
                let owner = OwnerToken::from(u128::from_be_bytes(owner[..].try_into().ok()?));
                let holder = Member {
                    owner: owner.to_string(),
                    state: HolderState::Active,
                    number: columns.fence?.cast_unsigned(),
                    since: columns.since?.cast_unsigned(),
                    expires: columns.expires?.cast_unsigned(),
                    who: serde_json::from_slice(body).ok()?,
                    route: None,
                };
                Crowd { holders: vec![holder], waiters: Vec::new() }
            }
        };
        let routes = crowd.waiters.iter();
        let routes = routes.filter_map(|one| Some((one.owner.parse().ok()?, one.route?))).collect();
        let entries =
            |all: Vec<Member>| all.into_iter().map(Member::entry).collect::<Option<Vec<_>>>();
        let state = KeyState::restore(entries(crowd.holders)?, entries(crowd.waiters)?);
        Some(Self { state, routes })
    }

    pub(crate) fn columns(&self) -> Columns {
        let entries: Vec<&Entry> = self.state.holders().chain(self.state.waiters()).collect();
        let expires = entries.iter().map(|entry| bigint(entry.expires)).max();
        match entries[..] {
            [] => Columns::default(),
            [lone] if self.leases().len() == 1 => Columns {
                expires,
                body: Some(lone_body(lone.mode, &lone.caller)),
                owner: Some(owner_bytes(lone.owner)),
                fence: Some(bigint(lone.number)),
                since: Some(bigint(lone.since)),
            },
            _ => {
                let waiter = |entry: &Entry| Member::new(entry, self.routes.get(&entry.owner));
                let crowd = Crowd {
                    holders: self.state.holders().map(|entry| Member::new(entry, None)).collect(),
                    waiters: self.state.waiters().map(waiter).collect(),
                };
                Columns { expires, body: Some(json(&crowd)), ..Columns::default() }
            }
        }
    }

    /// The expiry of each active holder, by its token.
    pub(crate) fn leases(&self) -> BTreeMap<u64, u64> {
        let active = self.state.holders().filter(|holder| holder.state == HolderState::Active);
        active.map(|holder| (holder.number, holder.expires)).collect()
    }
}

impl Who {
    fn new(mode: Mode, caller: &Caller) -> Self {
        Self {
            mode: mode.to_string(),
            host: caller.host.to_string(),
            process: caller.process,
            function: caller.function.to_string(),
            label: caller.label.as_deref().map(String::from),
        }
    }
}

impl Member {
    fn new(entry: &Entry, route: Option<&Route>) -> Self {
        let Entry { state, number, since, expires, .. } = *entry;
        let (owner, who) = (entry.owner.to_string(), Who::new(entry.mode, &entry.caller));
        Self { owner, state, number, since, expires, who, route: route.copied() }
    }

    fn entry(self) -> Option<Entry> {
        let Self { owner, state, number, since, expires, who, .. } = self;
        let (owner, mode) = (owner.parse().ok()?, who.mode.parse().ok()?);
        let caller = Caller {
            host: who.host.into(),
            process: who.process,
            function: who.function.into(),
            label: who.label.map(Into::into),
        };
        Some(Entry { owner, mode, state, number, since, expires, caller })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use lock_core::backend::admission::Step;
    use lock_core::backend::{Claim, Revocation};

    use super::*;

    const OWNER: u128 = 0x0001_0203_0405_0607_0809_0a0b_0c0d_0e0f;

    fn entry(n: u64, mode: Mode, state: HolderState) -> Entry {
        let label = (n == 0).then(|| "\"é\"".into());
        let caller = Caller { host: "web".into(), process: 7, function: "ship".into(), label };
        let owner = OwnerToken::from(OWNER + u128::from(n));
        Entry { owner, mode, state, number: 10 + n, since: 20 + n, expires: 30 + n, caller }
    }

    /// Released processes read and write these very bytes, so no example may ever change.
    fn assert_stored_as(record: &Record, row: &Columns) {
        let text = |columns: &Columns| String::from_utf8(columns.body.clone().unwrap()).unwrap();
        assert_eq!(text(&record.columns()), text(row));
        assert_eq!(record.columns(), *row);
        let read = Record::read(row).unwrap();
        assert!(read.state.holders().eq(record.state.holders()));
        assert!(read.state.waiters().eq(record.state.waiters()));
        assert_eq!(read.routes, record.routes);
    }

    #[test]
    fn the_plain_form_is_as_released() {
        for (mode, name) in [
            (Mode::Exclusive, "exclusive"),
            (Mode::Shared, "shared"),
            (Mode::Permits(3), "permits(3)"),
        ] {
            let state = KeyState::restore(vec![entry(0, mode, HolderState::Active)], Vec::new());
            let body = format!(
                r#"{{"mode":"{name}","host":"web","process":7,"function":"ship","label":"\"é\""}}"#
            );
            let row = Columns {
                expires: Some(30),
                body: Some(body.into()),
                owner: Some((0..16).collect()),
                fence: Some(10),
                since: Some(20),
            };
            assert_stored_as(&Record { state, routes: HashMap::new() }, &row);
        }
    }

    #[test]
    fn the_general_form_is_as_released() {
        let holders = vec![
            entry(1, Mode::Shared, HolderState::Active),
            entry(2, Mode::Shared, HolderState::Revoked),
            entry(3, Mode::Shared, HolderState::Lingering),
        ];
        let waiters = vec![
            entry(4, Mode::Exclusive, HolderState::Active),
            entry(5, Mode::Observer, HolderState::Active),
        ];
        let routes = [(waiters[0].owner, Route { client: -8, channel: 9, listening: true })].into();
        let body = r#"{"holders":[
            {"owner":"000102030405060708090a0b0c0d0e10","state":"active",
             "number":11,"since":21,"expires":31,
             "who":{"mode":"shared","host":"web","process":7,"function":"ship","label":null},
             "route":null},
            {"owner":"000102030405060708090a0b0c0d0e11","state":"revoked",
             "number":12,"since":22,"expires":32,
             "who":{"mode":"shared","host":"web","process":7,"function":"ship","label":null},
             "route":null},
            {"owner":"000102030405060708090a0b0c0d0e12","state":"lingering",
             "number":13,"since":23,"expires":33,
             "who":{"mode":"shared","host":"web","process":7,"function":"ship","label":null},
             "route":null}
        ],"waiters":[
            {"owner":"000102030405060708090a0b0c0d0e13","state":"active",
             "number":14,"since":24,"expires":34,
             "who":{"mode":"exclusive","host":"web","process":7,"function":"ship","label":null},
             "route":{"client":-8,"channel":9,"listening":true}},
            {"owner":"000102030405060708090a0b0c0d0e14","state":"active",
             "number":15,"since":25,"expires":35,
             "who":{"mode":"observer","host":"web","process":7,"function":"ship","label":null},
             "route":null}
        ]}"#;
        let body = Some(body.split_whitespace().collect::<String>().into());
        let record = Record { state: KeyState::restore(holders, waiters), routes };
        assert_stored_as(&record, &Columns { expires: Some(35), body, ..Columns::default() });
        assert_eq!(record.leases(), [(11, 31)].into());
    }

    #[test]
    fn every_state_reads_back_as_it_was_written() {
        let mut random = fastrand::Rng::with_seed(1);
        let modes = [Mode::Exclusive, Mode::Shared, Mode::Permits(2), Mode::Observer];
        let span = Duration::from_micros(8);
        let claims = [modes, modes].concat().into_iter().map(|mode| Claim::new("k", mode, span));
        let claims: Vec<Claim> = claims.map(|claim| claim.with_place(Some(span))).collect();
        let (mut record, mut numbers) = (Record::default(), 1..);
        for now in 0..3_000 {
            let mut step = Step::new(now, || numbers.next().unwrap());
            let claim = random.choice(&claims).unwrap();
            match random.u8(..10) {
                0 => _ = record.state.revoke(Revocation::Graceful, &mut step),
                1 => _ = record.state.release(&claim.with_min_hold(span), &mut step),
                2..6 => _ = record.state.release(claim, &mut step),
                _ => _ = record.state.acquire(claim, &mut step),
            }
            let route = Route { client: random.i64(..), channel: 1, listening: random.bool() };
            record.routes.insert(claim.owner(), route);

            let read = Record::read(&record.columns()).unwrap();
            assert!(read.state.holders().eq(record.state.holders()));
            assert!(read.state.waiters().eq(record.state.waiters()));
            assert!(read.state.waiters().all(|w| read.routes[&w.owner] == record.routes[&w.owner]));
        }
    }
}

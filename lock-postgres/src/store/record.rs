//! How a key's holders and waiters are written in its row.

use lock_core::backend::OwnerToken;
use lock_core::backend::admission::{Entry, KeyState};
use lock_core::{BackendError, Caller, HolderState, Mode};
use serde::{Deserialize, Serialize};

/// The columns that hold a key's state. All are null when there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Columns {
    pub(crate) expires: Option<i64>,
    pub(crate) body: Option<Vec<u8>>,
    pub(crate) owner: Option<Vec<u8>>,
    pub(crate) fence: Option<i64>,
    pub(crate) since: Option<i64>,
}

/// The body of the plain form.
#[derive(Serialize, Deserialize)]
pub(crate) struct Who {
    mode: String,
    host: String,
    process: u32,
    function: String,
    label: Option<String>,
}

/// The body of the general form.
#[derive(Deserialize)]
struct Crowd {
    holders: Vec<Member>,
    waiters: Vec<Member>,
}

#[derive(Deserialize)]
struct Member {
    owner: String,
    #[serde(with = "State")]
    state: HolderState,
    number: u64,
    since: u64,
    expires: u64,
    who: Who,
}

#[derive(Deserialize)]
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

pub(crate) fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("structs of strings and numbers always serialise")
}

pub(crate) fn read(columns: &Columns) -> Result<KeyState, BackendError> {
    parse(columns)
        .ok_or_else(|| BackendError::refused("this key's row in the lease table is malformed"))
}

fn parse(columns: &Columns) -> Option<KeyState> {
    let Some(body) = &columns.body else { return Some(KeyState::default()) };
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
            };
            Crowd { holders: vec![holder], waiters: Vec::new() }
        }
    };
    let entries = |all: Vec<Member>| all.into_iter().map(Member::entry).collect::<Option<Vec<_>>>();
    Some(KeyState::restore(entries(crowd.holders)?, entries(crowd.waiters)?))
}

impl Who {
    pub(crate) fn new(mode: Mode, caller: &Caller) -> Self {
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
    fn entry(self) -> Option<Entry> {
        let Self { owner, state, number, since, expires, who } = self;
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
    use super::*;

    const OWNER: u128 = 0x0001_0203_0405_0607_0809_0a0b_0c0d_0e0f;

    fn entry(n: u64, mode: Mode, state: HolderState) -> Entry {
        let label = (n == 0).then(|| "\"é\"".into());
        let caller = Caller { host: "web".into(), process: 7, function: "ship".into(), label };
        let owner = OwnerToken::from(OWNER + u128::from(n));
        Entry { owner, mode, state, number: 10 + n, since: 20 + n, expires: 30 + n, caller }
    }

    /// Released processes write these very bytes, so no example may ever change.
    fn assert_reads_as(state: &KeyState, row: &Columns) {
        let read = read(row).unwrap();
        assert!(read.holders().eq(state.holders()) && read.waiters().eq(state.waiters()));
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
            assert_reads_as(&state, &row);
            assert_eq!(
                Some(lone_body(mode, &entry(0, mode, HolderState::Active).caller)),
                row.body
            );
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
        let row = Columns { expires: Some(35), body, ..Columns::default() };
        assert_reads_as(&KeyState::restore(holders, waiters), &row);
    }
}

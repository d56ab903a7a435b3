//! How far a lone caller could go on our table in PostgreSQL: statements, and no library.

use std::time::Instant;

use lock_postgres::tokio_postgres::types::{ToSql, Type};
use lock_postgres::tokio_postgres::{self, Client, NoTls, Statement};

use crate::driver::{Lock, Turn};

const ACQUIRE: &str = include_str!("../../lock-postgres/src/sql/acquire.sql");
const RELEASE: &str = include_str!("../../lock-postgres/src/sql/release.sql");
const MARKER: &str = include_str!("../../lock-postgres/src/sql/marker.sql");

/// It only reads whether its token was overtaken, where a real lock must then draw another.
const ACQUIRE_ONE: &str = "INSERT INTO {table} (key, revision, expires, body, owner, fence, since)
    SELECT $1, $5, {now} + $3, $4, $2, nextval('lock_leases_tokens'), {now}
    WHERE NOT EXISTS (SELECT FROM {table} WHERE key = $1) ON CONFLICT DO NOTHING
    RETURNING fence, pg_sequence_last_value('lock_leases_tokens'),
        set_config('synchronous_commit', 'on', true), {marker}";
const RELEASE_ONE: &str = "DELETE FROM {table} WHERE ctid = (
        SELECT ctid FROM {table} WHERE key = $1 AND owner = $2 AND expires > {now}
        FOR UPDATE SKIP LOCKED
    ) RETURNING set_config('synchronous_commit', 'off', true)";

/// As the library sets up its sessions.
const CONFIGURE: &str = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off;
    SET enable_bitmapscan = off; SET jit = off";

const NAMES: [(&str, &str); 5] = [
    ("{marker}", MARKER),
    ("{table}", "lock_leases"),
    ("{_acquire}", "lock_leases_acquire"),
    ("{marker_key}", "(decode('ff', 'hex') || 'server')"),
    ("{now}", "(date_part('epoch', clock_timestamp()) * 1000000)::bigint"),
];

const LEASE_MICROS: i64 = 30_000_000;
const BODY: &[u8] =
    br#"{"mode":"exclusive","host":"host","process":12345,"function":"locked","label":null}"#;

#[derive(Clone, Copy)]
pub(crate) enum Form {
    /// The library's own statements, which take arrays.
    Batch,
    /// The least that writes our format, reads the marker and never waits on a row.
    OneKey,
}

pub(crate) struct Floor {
    client: Client,
    form: Form,
    acquire: Statement,
    release: Statement,
}

impl Floor {
    /// The library must have made its table already.
    pub(crate) async fn connect(url: &str, form: Form) -> Self {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
        tokio::spawn(connection);
        client.batch_execute(CONFIGURE).await.unwrap();
        let (acquire, release, bytes, number) = match form {
            Form::Batch => (ACQUIRE, RELEASE, Type::BYTEA_ARRAY, Type::INT8_ARRAY),
            Form::OneKey => (ACQUIRE_ONE, RELEASE_ONE, Type::BYTEA, Type::INT8),
        };
        let types = [bytes.clone(), bytes.clone(), number, bytes, Type::INT8];
        let prepare = async |template: &str, types| {
            let fill = |sql: String, &(name, text): &(&str, &str)| sql.replace(name, text);
            client.prepare_typed(&NAMES.iter().fold(template.into(), fill), types).await.unwrap()
        };
        let (acquire, release) =
            (prepare(acquire, &types).await, prepare(release, &types[..2]).await);
        Self { client, form, acquire, release }
    }
}

impl Lock for Floor {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let (key, owner) = (format!("bench:{turn}"), rand::random::<[u8; 16]>());
        let (key, owner, revision) = (key.as_bytes(), &owner[..], i64::from(rand::random::<u32>()));
        let parameters: [&(dyn ToSql + Sync); 5] = match self.form {
            Form::Batch => [&vec![key], &vec![owner], &vec![LEASE_MICROS], &vec![BODY], &revision],
            Form::OneKey => [&key, &owner, &LEASE_MICROS, &BODY, &revision],
        };
        self.client.query_one(&self.acquire, &parameters).await.unwrap();
        let entered = turn.work();
        self.client.query_one(&self.release, &parameters[..2]).await.unwrap();
        entered
    }
}

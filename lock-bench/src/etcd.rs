//! etcd, beside the requests of Go's `concurrency.Mutex` and etcd's own Lock call.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use lock_core::LockManager;
use lock_etcd::EtcdBackend;
use lock_etcd::rpc::{Compare, Connection, Delete, LeaseGrant, Member, Put, Range, Txn, Unary};
use lock_testkit::EtcdCluster;
use prost::Message;

use crate::distance::Distance;
use crate::driver::{Lock, Shape, Turn, runtime};
use crate::layer::Layered;
use crate::ours::{self, Attribute};
use crate::race::{Plan, Race};

const MARKER: &str = "marker";

#[derive(Clone, Message)]
struct LockRequest {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(int64, tag = "2")]
    lease: i64,
}

#[derive(Message)]
struct LockResponse {
    #[prost(bytes = "bytes", tag = "2")]
    key: Bytes,
}

/// An `UnlockRequest`, or else a `DeleteRangeRequest`.
#[derive(Clone, Message)]
struct Remove<const UNLOCKS: bool> {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
}

impl Unary for LockRequest {
    const PATH: &'static str = "/v3lockpb.Lock/Lock";
    type Response = LockResponse;
}

impl<const UNLOCKS: bool> Unary for Remove<UNLOCKS> {
    const PATH: &'static str =
        if UNLOCKS { "/v3lockpb.Lock/Unlock" } else { "/etcdserverpb.KV/DeleteRange" };
    type Response = ();
}

async fn connect(address: SocketAddr) -> Connection {
    let member = Member { host: address.ip().to_string(), port: address.port() };
    Connection::open(&member, None).await.unwrap()
}

async fn lease(connection: &Connection) -> i64 {
    connection.call(LeaseGrant { seconds: 600, id: 0 }, None).await.unwrap().id
}

/// What Go's Mutex sends for a free lock, under one session.
struct GoMutex(Connection, i64);

impl GoMutex {
    async fn new(address: SocketAddr) -> Self {
        let connection = connect(address).await;
        let session = lease(&connection).await;
        Self(connection, session)
    }
}

impl Lock for GoMutex {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let Self(connection, lease) = self;
        let key = Bytes::from(format!("go:{turn}/{lease:x}"));
        let all = Range::of_prefix(format!("go:{turn}/").into());
        let first_created = Range { limit: 1, sort_order: 1, sort_target: 2, ..all };
        let put = Put { key: key.clone(), value: Bytes::new(), lease: *lease };
        let take = Txn {
            compare: vec![Compare::is_empty(Range::of_key(key.clone()))],
            success: vec![put.into(), first_created.clone().into()],
            failure: vec![Range::of_key(key.clone()).into(), first_created.into()],
        };
        assert!(connection.call(take, None).await.unwrap().succeeded);
        let entered = turn.work();
        connection.call(Remove::<false> { key }, None).await.unwrap();
        entered
    }
}

/// Each caller needs a lease of its own, since two calls under one lease both succeed.
struct LockCall(Connection, Mutex<Vec<i64>>);

impl Lock for LockCall {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let Self(connection, idle) = self;
        let spare = idle.lock().unwrap().pop();
        let lease = if let Some(spare) = spare { spare } else { lease(connection).await };
        let request = LockRequest { name: format!("call:{turn}").into(), lease };
        let key = connection.call(request, None).await.unwrap().key;
        let entered = turn.work();
        connection.call(Remove::<true> { key }, None).await.unwrap();
        idle.lock().unwrap().push(lease);
        entered
    }
}

/// The two transactions that ours sends for one call, with no library around them.
struct Bare(GoMutex);

impl Lock for Bare {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let Self(GoMutex(connection, lease)) = self;
        let (key, value) = (Bytes::from(format!("bare:{turn}/s0")), Bytes::from_static(&[1; 110]));
        let put = Put { key: key.clone(), value: value.clone(), lease: *lease };
        let all = Range::of_prefix(format!("bare:{turn}/").into());
        for step in [
            Txn::when(Compare::is_empty(all), vec![put.into()]),
            Txn::when(Compare::has_value(key.clone(), value), vec![Delete { key }.into()]),
        ] {
            let marker = Compare::has_value(MARKER.into(), MARKER.into());
            assert!(
                connection
                    .call(Txn::when(marker, vec![step.into()]), None)
                    .await
                    .unwrap()
                    .succeeded
            );
        }
        None
    }
}

async fn ours(address: SocketAddr) -> LockManager {
    LockManager::new(EtcdBackend::connect(format!("etcd://{address}")).await.unwrap())
}

pub(crate) fn run(plan: Plan) -> Result<()> {
    let one_key = Shape { one_key: true, body: Duration::from_millis(1), ..Shape::distinct(8) };
    for (title, shape, round_trip) in [
        ("256 callers, etcd", Shape::distinct(256), 0),
        ("16 callers, etcd", Shape::recurring(16), 0),
        ("2,000 callers, 5 ms, etcd", Shape::recurring(2000), 5),
        ("One key, 8 callers, 1 ms body, etcd", one_key, 0),
        ("One key, 4 clients x 8 callers, etcd", Shape::one_key(), 0),
    ] {
        // A new one each time, since its history grows.
        let cluster = runtime(true).block_on(EtcdCluster::start())?;
        let near = cluster.members()[0].address();
        let far = Distance::to(near, Duration::from_millis(round_trip))?;
        let address = if round_trip == 0 { near } else { far.address };
        let mut race =
            Race::new(title, None).enter("ours", shape, async || Attribute(ours(address).await));
        if !shape.one_key {
            race = race.enter("Go's Mutex", shape, async || GoMutex::new(address).await);
        }
        race = race
            .enter("Lock call", shape, async || LockCall(connect(address).await, Mutex::default()));
        if shape.callers == 256 {
            race = race
                .enter("guard", shape, async || ours::ReleasedGuard(ours(address).await))
                .enter("layer", shape, async || Layered::new(ours(address).await))
                .enter("shared", shape, async || ours::Shared(ours(address).await));
        }
        race.run(plan);
    }
    Ok(())
}

pub(crate) fn run_lone(plan: Plan) -> Result<()> {
    let cluster = runtime(true).block_on(EtcdCluster::start())?;
    runtime(true).block_on(cluster.run(&["put", MARKER, MARKER]))?;
    let (address, shape) = (cluster.members()[0].address(), Shape::recurring(1));
    Race::new("1 caller, etcd", None)
        .enter("ours", shape, async || Attribute(ours(address).await))
        .enter("Go's Mutex", shape, async || GoMutex::new(address).await)
        .enter("Lock call", shape, async || LockCall(connect(address).await, Mutex::default()))
        .enter("bare", shape, async || Bare(GoMutex::new(address).await))
        .run(plan);
    Ok(())
}

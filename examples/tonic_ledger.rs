//! A gRPC ledger on tonic, whose deposits never overwrite each other.
//!
//! ```sh
//! cargo run --example tonic_ledger --features tonic
//! ```
//!
//! `LOCK_URL` names the Redis server, and `LISTEN` the address to serve on. So that it builds
//! without `protoc`, the module `proto` is written by hand. It stands for what is generated from:
//!
//! ```proto
//! package bank;
//! service Ledger { rpc Deposit(Deposit) returns (Balance); }
//! message Deposit { string account = 1; uint32 amount = 2; }
//! message Balance { uint64 amount = 1; }
//! ```

use std::env;
use std::error::Error;

use lock_core::{LockManager, distributed_lock};
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tokio::signal::unix::{SignalKind, signal};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::proto::{Balance, Deposit, Ledger};

#[derive(Clone)]
struct Bank {
    locks: LockManager,
    database: MultiplexedConnection,
}

#[tonic::async_trait]
impl Ledger for Bank {
    #[distributed_lock(key = format!("account:{}", request.get_ref().account), wait = 5, manager = self.locks)]
    async fn deposit(&self, request: Request<Deposit>) -> Result<Response<Balance>, Status> {
        let Deposit { account, amount } = request.into_inner();
        let (row, mut database) = (format!("balances:{account}"), self.database.clone());
        let failed = |_| Status::internal("the database failed");
        let before: Option<u64> = database.get(&row).await.map_err(failed)?;
        let amount = before.unwrap_or(0) + u64::from(amount);
        let () = database.set(&row, amount).await.map_err(failed)?;
        Ok(Response::new(Balance { amount }))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::var("LOCK_URL").unwrap_or("redis://127.0.0.1".into());
    let locks = LockManager::new(lock_connect::connect(&url).await?);
    let database = redis::Client::open(url)?.get_multiplexed_async_connection().await?;
    let bank = Bank { locks: locks.clone(), database };

    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async move {
        tokio::select! { _ = terminate.recv() => {}, _ = tokio::signal::ctrl_c() => {} }
    };
    let address = env::var("LISTEN").unwrap_or("127.0.0.1:50051".into());
    let incoming = TcpIncoming::bind(address.parse()?)?.with_nodelay(Some(true));
    println!("listening on {}", incoming.local_addr()?);
    let service = tower::service_fn(move |request| proto::route(bank.clone(), request));
    Server::builder().serve_with_incoming_shutdown(service, incoming, stop).await?;
    locks.shutdown().await;
    Ok(())
}

mod proto {
    use std::convert::Infallible;

    use tonic::body::Body;
    use tonic::server::Grpc;
    use tonic::{Request, Response, Status};
    use tonic_prost::ProstCodec;

    pub(crate) const DEPOSIT: &str = "/bank.Ledger/Deposit";

    #[derive(Clone, PartialEq, prost::Message)]
    pub(crate) struct Deposit {
        #[prost(string, tag = "1")]
        pub(crate) account: String,
        #[prost(uint32, tag = "2")]
        pub(crate) amount: u32,
    }

    #[derive(Clone, PartialEq, prost::Message)]
    pub(crate) struct Balance {
        #[prost(uint64, tag = "1")]
        pub(crate) amount: u64,
    }

    #[tonic::async_trait]
    pub(crate) trait Ledger {
        async fn deposit(&self, request: Request<Deposit>) -> Result<Response<Balance>, Status>;
    }

    pub(crate) async fn route(
        ledger: impl Ledger,
        request: http::Request<Body>,
    ) -> Result<http::Response<Body>, Infallible> {
        if request.uri().path() != DEPOSIT {
            return Ok(Status::unimplemented("no such method").into_http());
        }
        let method = tower::service_fn(|request| ledger.deposit(request));
        Ok(Grpc::new(ProstCodec::default()).unary(method, request).await)
    }
}

#[cfg(test)]
#[path = "tests/web/tonic_ledger.rs"]
mod over_sockets;

//! The ledger as a real process, with real Redis.

mod instance;

use std::time::Duration;

use lock_tower::LockLayer;
use tokio::task::JoinSet;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use self::instance::{Instance, redis};
use crate::Bank;
use crate::proto::{Balance, DEPOSIT, Deposit, route};

async fn deposit(channel: Channel, account: &str) -> Result<u64, Status> {
    let mut client = Grpc::new(channel);
    client.ready().await.unwrap();
    let request = Request::new(Deposit { account: account.to_owned(), amount: 1 });
    let codec = ProstCodec::<Deposit, Balance>::default();
    Ok(client.unary(request, DEPOSIT.parse().unwrap(), codec).await?.into_inner().amount)
}

#[tokio::test]
async fn counts_every_deposit_and_stops_gracefully() {
    let (redis, locks) = redis().await;
    let instance = Instance::start("counts_every_deposit_and_stops_gracefully", &redis).await;
    let endpoint = Channel::from_shared(format!("http://{}", instance.address)).unwrap();
    let channel = endpoint.connect().await.unwrap();
    (0..50).map(|_| deposit(channel.clone(), "ada")).collect::<JoinSet<_>>().join_all().await;

    let held = locks.lock("account:ada").acquire().await.unwrap();
    let busy = deposit(channel.clone(), "ada").await.unwrap_err();
    assert!(busy.code() == Code::Aborted && !busy.message().contains("ada"), "{busy}");
    held.release().await.unwrap();

    let late = deposit(channel, "ada");
    assert_eq!(instance.stop_during(&locks, "account:ada", late).await.unwrap(), 51);
}

#[tokio::test]
async fn the_layer_speaks_grpc_and_the_method_reenters_it() {
    let (redis, locks) = redis().await;
    let bank = Bank { locks: locks.clone(), database: redis.connection().await.unwrap() };
    let key = |_: &http::Request<Body>| Some("account:ada");
    let layer = LockLayer::new(locks.clone(), key).wait(Duration::ZERO);
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let service = tower::service_fn(move |request| route(bank.clone(), request));
    tokio::spawn(Server::builder().layer(layer).serve_with_incoming(service, incoming));

    let channel = Channel::from_shared(url).unwrap().connect().await.unwrap();
    assert_eq!(deposit(channel.clone(), "ada").await.unwrap(), 1);
    let _held = locks.lock("account:ada").try_acquire().await.unwrap().unwrap();
    assert_eq!(deposit(channel, "bob").await.unwrap_err().code(), Code::Aborted);
}

//! The ledger as a real process, with real Redis.

mod instance;

use tokio::task::JoinSet;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use self::instance::{Instance, redis};
use crate::proto::{Balance, DEPOSIT, Deposit};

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

//! The booking service as a real process, with real Redis.

mod client;
mod instance;

use tokio::task::JoinSet;

use self::client::send;
use self::instance::{Instance, redis};

#[tokio::test]
async fn sells_each_seat_once_and_stops_gracefully() {
    let (redis, locks) = redis().await;
    let instance = Instance::start("sells_each_seat_once_and_stops_gracefully", &redis).await;
    let address = instance.address;
    let guests = (0..100).map(|guest| async move {
        send(address, &format!("POST /seats/{}/{guest}", guest / 10)).await.0
    });
    let mut statuses = guests.collect::<JoinSet<_>>().join_all().await;
    statuses.sort_unstable();
    assert_eq!(statuses, [[201; 10].as_slice(), &[410; 90]].concat());

    let (status, response) = send(address, &format!("POST /seats/{}/ada", "Z".repeat(3000))).await;
    assert!(status == 400 && !response.contains("ZZZ"), "{response}");

    let late = send(address, "POST /seats/12A/ada");
    assert_eq!(instance.stop_during(&locks, "seat:12A", late).await.0, 201);
}

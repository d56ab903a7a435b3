//! The order service as real processes, with real Redis.

mod client;
mod instance;

use tokio::task::JoinSet;

use self::client::send;
use self::instance::{Instance, redis};

#[tokio::test]
async fn two_instances_lose_no_update() {
    let (redis, _) = redis().await;
    let start = || Instance::start("two_instances_lose_no_update", &redis);
    let instances = [start().await, start().await];
    let clients = instances.iter().cycle().take(16).map(|&Instance { address, .. }| async move {
        for round in 0..50 {
            assert_eq!(send(address, &format!("POST /orders/{}/items", round % 2)).await.0, 200);
        }
    });
    clients.collect::<JoinSet<_>>().join_all().await;

    for (order, instance) in instances.iter().enumerate() {
        let (_, order) = send(instance.address, &format!("GET /orders/{order}")).await;
        assert!(order.contains("items: 400,"), "{order}");
        let (_, metrics) = send(instance.address, "GET /metrics").await;
        assert!(metrics.contains("lock_hold_seconds_count{lock=\"order:{id}\"} 400"), "{metrics}");
        assert!(!metrics.contains("order:1"), "{metrics}");
    }
}

#[tokio::test]
async fn refuses_a_busy_order_and_stops_gracefully() {
    let (redis, locks) = redis().await;
    let instance = Instance::start("refuses_a_busy_order_and_stops_gracefully", &redis).await;
    let held = locks.lock("order:7").acquire().await.unwrap();
    let (status, response) = send(instance.address, "POST /orders/7/ship").await;
    assert_eq!(status, 409);
    assert!(response.contains("retry-after: 1") && !response.contains("order:7"), "{response}");
    held.release().await.unwrap();

    let late = send(instance.address, "POST /orders/7/items");
    assert_eq!(instance.stop_during(&locks, "order:7", late).await.0, 200);
}

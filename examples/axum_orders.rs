//! An order service on axum. Run several against one Redis, and no update is lost.
//!
//! ```sh
//! cargo run --example axum_orders --features axum
//! curl -X POST localhost:3000/orders/7/items
//! curl -X POST localhost:3000/orders/7/ship
//! curl localhost:3000/orders/7
//! curl localhost:3000/metrics
//! ```
//!
//! `LOCK_URL` names the Redis server, and `LISTEN` the address to serve on.

use std::env;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use lock_core::backend::async_trait;
use lock_core::{LockError, LockManager, distributed_lock};
use lock_tower::ManagerLayer;
use metrics_exporter_prometheus::PrometheusBuilder;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, RedisResult};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Clone, Copy, Default)]
struct Order {
    items: u64,
    shipped: bool,
}

/// Plain reads and writes. Only the lock makes a read followed by a write safe.
#[async_trait]
trait Orders: Send + Sync {
    async fn load(&self, id: u64) -> RedisResult<Order>;
    async fn save(&self, id: u64, order: Order) -> RedisResult<()>;
}

type Database = Arc<dyn Orders>;

#[distributed_lock(key = "order:{id}", ttl = 10, wait = 5)]
async fn add_item(State(orders): State<Database>, Path(id): Path<u64>) -> Result<String, Refusal> {
    let mut order = open_order(&orders, id).await?;
    order.items += 1;
    orders.save(id, order).await?;
    Ok(describe(order))
}

#[distributed_lock(key = "order:{id}", ttl = 10, wait = 0)]
async fn ship(State(orders): State<Database>, Path(id): Path<u64>) -> Result<String, Refusal> {
    let order = Order { shipped: true, ..open_order(&orders, id).await? };
    orders.save(id, order).await?;
    Ok(describe(order))
}

async fn show(State(orders): State<Database>, Path(id): Path<u64>) -> Result<String, Refusal> {
    Ok(describe(orders.load(id).await?))
}

async fn open_order(orders: &Database, id: u64) -> Result<Order, Refusal> {
    Some(orders.load(id).await?).filter(|order| !order.shipped).ok_or(Refusal::Shipped)
}

fn describe(order: Order) -> String {
    format!("items: {}, shipped: {}\n", order.items, order.shipped)
}

fn app(locks: LockManager, orders: Database) -> Router {
    Router::new()
        .route("/orders/{id}", get(show))
        .route("/orders/{id}/items", post(add_item))
        .route("/orders/{id}/ship", post(ship))
        .layer(ManagerLayer::new(locks))
        .with_state(orders)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::var("LOCK_URL").unwrap_or("redis://127.0.0.1".into());
    let locks = LockManager::new(lock_connect::connect(&url).await?);
    let orders = redis::Client::open(url)?.get_multiplexed_async_connection().await?;

    let metrics = PrometheusBuilder::new().install_recorder()?;
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    let app =
        app(locks.clone(), Arc::new(orders)).route("/metrics", get(async move || metrics.render()));

    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async move {
        tokio::select! { _ = terminate.recv() => {}, _ = tokio::signal::ctrl_c() => {} }
    };
    let listener = TcpListener::bind(env::var("LISTEN").unwrap_or("127.0.0.1:3000".into())).await?;
    println!("listening on {}", listener.local_addr()?);
    axum::serve(listener, app).with_graceful_shutdown(stop).await?;
    // The requests have finished. This flushes the releases of any whose clients hung up.
    locks.shutdown().await;
    Ok(())
}

enum Refusal {
    Shipped,
    Lock(LockError),
    Database,
}

impl From<LockError> for Refusal {
    fn from(error: LockError) -> Self {
        Self::Lock(error)
    }
}

impl From<redis::RedisError> for Refusal {
    fn from(error: redis::RedisError) -> Self {
        eprintln!("the order database failed: {error}");
        Self::Database
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::Shipped => {
                (StatusCode::UNPROCESSABLE_ENTITY, "already shipped\n").into_response()
            }
            Self::Lock(error) => error.into_response(),
            Self::Database => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}

#[async_trait]
impl Orders for MultiplexedConnection {
    async fn load(&self, id: u64) -> RedisResult<Order> {
        let (items, shipped): (Option<u64>, Option<bool>) =
            self.clone().hmget(format!("orders:{id}"), &["items", "shipped"]).await?;
        Ok(Order { items: items.unwrap_or(0), shipped: shipped.unwrap_or(false) })
    }

    async fn save(&self, id: u64, order: Order) -> RedisResult<()> {
        let fields = [("items", order.items), ("shipped", order.shipped.into())];
        self.clone().hset_multiple(format!("orders:{id}"), &fields).await
    }
}

/// The service's own tests need no server: the locks and the orders are both in memory.
#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::Mutex;

    use axum::body::{Body, to_bytes};
    use axum::http::Request;
    use lock_testkit::MemoryBackend;
    use tower::ServiceExt;

    use super::*;

    #[async_trait]
    impl Orders for Mutex<HashMap<u64, Order>> {
        async fn load(&self, id: u64) -> RedisResult<Order> {
            let order = self.lock().unwrap().get(&id).copied().unwrap_or_default();
            // As with a real database, other requests get to run before the write.
            tokio::task::yield_now().await;
            Ok(order)
        }

        async fn save(&self, id: u64, order: Order) -> RedisResult<()> {
            self.lock().unwrap().insert(id, order);
            Ok(())
        }
    }

    fn service() -> (MemoryBackend, Router) {
        let store = MemoryBackend::new();
        let app = app(store.manager(), Arc::new(Mutex::new(HashMap::new())));
        (store, app)
    }

    async fn send(app: Router, path: &str) -> (u16, String) {
        let response = app.oneshot(Request::post(path).body(Body::empty()).unwrap()).await.unwrap();
        let status = response.status().as_u16();
        let body = to_bytes(response.into_body(), 1024).await.unwrap();
        (status, String::from_utf8_lossy(&body).into())
    }

    #[tokio::test]
    async fn concurrent_items_all_count() {
        let (_, app) = service();
        let adds: tokio::task::JoinSet<_> =
            (0..20).map(|_| send(app.clone(), "/orders/7/items")).collect();
        adds.join_all().await;
        assert_eq!(send(app, "/orders/7/ship").await.1, "items: 20, shipped: true\n");
    }

    #[tokio::test]
    async fn an_order_ships_once_and_not_while_it_is_locked() {
        let (store, app) = service();
        let rival = store.hold("order:7").await;
        assert_eq!(send(app.clone(), "/orders/7/ship").await.0, 409);
        drop(rival);
        assert_eq!(send(app.clone(), "/orders/7/ship").await.0, 200);
        assert_eq!(send(app, "/orders/7/ship").await.0, 422);
    }

    #[tokio::test]
    async fn nothing_changes_while_the_lock_store_is_down() {
        let (store, app) = service();
        store.fail();
        assert_eq!(send(app.clone(), "/orders/7/items").await.0, 503);
        store.heal();
        assert_eq!(send(app, "/orders/7/items").await.1, "items: 1, shipped: false\n");
    }
}

#[cfg(test)]
#[path = "tests/web/axum_orders.rs"]
mod over_sockets;

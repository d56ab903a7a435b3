//! Payments in PostgreSQL through sqlx. They survive a disconnect and a retry, and each write is fenced.
//!
//! `cargo run --example payment_sqlx --features sqlx` starts a throw-away server.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use lock_core::distributed_lock;
use lock_testkit::PostgresServer;
use sqlx::PgPool;
use tokio::sync::Semaphore;

type Failure = Box<dyn Error + Send + Sync>;

const TABLE: &str =
    "CREATE TABLE payments (id bigint PRIMARY KEY, fence bigint NOT NULL, state text NOT NULL)";

/// Raises the row's token, which shuts out every earlier holder, and reads its state.
const BEGIN: &str = "INSERT INTO payments AS p VALUES ($1, $2, 'open')
    ON CONFLICT (id) DO UPDATE SET fence = $2 WHERE p.fence < $2 RETURNING state";

const ADVANCE: &str = "UPDATE payments SET state = $3 WHERE id = $1 AND fence = $2";

#[derive(Debug, PartialEq)]
enum Receipt {
    Charged,
    AlreadyPaid,
    /// An earlier holder may have charged. Only the gateway knows.
    AskTheGateway,
}

struct Payments {
    database: PgPool,
    gateway_calls: AtomicU32,
    /// Stands for the gateway, which answers one call for each permit.
    gateway: Semaphore,
}

impl Payments {
    async fn start(server: &PostgresServer) -> Result<Arc<Self>, Failure> {
        let database = PgPool::connect(&server.url()).await?;
        sqlx::query(TABLE).execute(&database).await?;
        Ok(Arc::new(Self {
            database,
            gateway_calls: AtomicU32::new(0),
            gateway: Semaphore::new(0),
        }))
    }

    #[distributed_lock(key = "charge:{id}", on_drop = finish, on_lost = finish, lease = lease)]
    async fn pay(self: Arc<Self>, id: i64) -> Result<Receipt, Failure> {
        let fence = i64::try_from(lease.fence())?;
        let begin = sqlx::query_scalar::<_, String>(BEGIN).bind(id).bind(fence);
        match begin.fetch_optional(&self.database).await?.as_deref() {
            Some("open") => {}
            Some("paid") => return Ok(Receipt::AlreadyPaid),
            _ => return Ok(Receipt::AskTheGateway),
        }
        self.advance(id, fence, "charging").await?;
        self.gateway_calls.fetch_add(1, Ordering::Relaxed);
        self.gateway.acquire().await?.forget();
        self.advance(id, fence, "paid").await?;
        Ok(Receipt::Charged)
    }

    async fn advance(&self, id: i64, fence: i64, state: &str) -> Result<(), Failure> {
        let written =
            sqlx::query(ADVANCE).bind(id).bind(fence).bind(state).execute(&self.database).await?;
        if written.rows_affected() == 1 {
            Ok(())
        } else {
            Err("a later holder has this payment".into())
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    lock_examples::manager().await?.install()?;
    let server = PostgresServer::start().await?;
    let payments = Payments::start(&server).await?;
    payments.gateway.add_permits(1);
    for _ in 0..2 {
        println!("{:?}", payments.clone().pay(7).await?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use lock_testkit::{MemoryBackend, eventually};
    use tokio::task::JoinHandle;

    use super::*;

    /// Gives a call that is waiting for the gateway.
    async fn half_way(payments: &Arc<Payments>) -> JoinHandle<Result<Receipt, Failure>> {
        let call = tokio::spawn(payments.clone().pay(7));
        eventually("it charges", async || payments.gateway_calls.load(Ordering::Relaxed) == 1)
            .await;
        call
    }

    #[tokio::test]
    async fn a_client_that_disconnects_and_retries_is_charged_once() {
        let (_installed, server) =
            (MemoryBackend::new().install(), PostgresServer::start().await.unwrap());
        let payments = Payments::start(&server).await.unwrap();
        let first = half_way(&payments).await;
        first.abort();
        assert!(first.await.unwrap_err().is_cancelled());
        payments.gateway.add_permits(2);
        assert_eq!(payments.clone().pay(7).await.unwrap(), Receipt::AlreadyPaid);
        assert_eq!(payments.gateway_calls.load(Ordering::Relaxed), 1);
    }

    #[tokio::test]
    async fn a_holder_that_has_lost_its_lock_writes_nothing_and_nobody_charges_again() {
        let (locks, server) = (MemoryBackend::new(), PostgresServer::start().await.unwrap());
        let (_installed, payments) = (locks.install(), Payments::start(&server).await.unwrap());
        let first = half_way(&payments).await;
        locks.lose("charge:7");
        assert_eq!(payments.clone().pay(7).await.unwrap(), Receipt::AskTheGateway);
        payments.gateway.add_permits(1);
        assert!(first.await.unwrap().unwrap_err().to_string().contains("a later holder"));
    }
}

//! From a URL to a manager.

use lock_core::{BackendError, LockBackend, LockManager};
use lock_redis::RedisBackend;

use crate::args::StoreArgs;
use crate::failure::{Failure, Status};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Locking,
    /// Takes no lock, so the checks that protect a new holder do not apply.
    Administration,
}

pub(crate) async fn connect(args: &StoreArgs, purpose: Purpose) -> Result<LockManager, Failure> {
    let url =
        args.url.as_deref().map(str::trim).filter(|url| !url.is_empty()).ok_or_else(|| {
            Failure::new(
                Status::Usage,
                "no store: give --url or set LOCK_URL, as in redis://127.0.0.1",
            )
        })?;
    let prefix = args.prefix.as_deref();
    let scheme = url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    match scheme.as_deref() {
        Some("postgres" | "postgresql") => postgres(url, prefix, purpose).await,
        _ => redis(url, prefix, purpose).await,
    }
}

async fn redis(url: &str, prefix: Option<&str>, purpose: Purpose) -> Result<LockManager, Failure> {
    let builder = || match prefix {
        Some(prefix) => RedisBackend::builder(url).prefix(prefix),
        None => RedisBackend::builder(url),
    };
    let unchecked = builder().connect_lazy().map_err(misspelt)?;
    Ok(manager(match purpose {
        Purpose::Locking => builder().connect().await.map_err(failed)?,
        Purpose::Administration => unchecked,
    }))
}

#[cfg(feature = "postgres")]
async fn postgres(
    url: &str,
    prefix: Option<&str>,
    purpose: Purpose,
) -> Result<LockManager, Failure> {
    if prefix.is_some_and(|prefix| !prefix.is_empty()) {
        let message = "--prefix is for Redis; with PostgreSQL, put lock_table=NAME in the URL";
        return Err(Failure::new(Status::Usage, message));
    }
    let builder =
        lock_postgres::PostgresBackend::builder(url).create_table(purpose == Purpose::Locking);
    let builder = match purpose {
        Purpose::Locking => builder,
        Purpose::Administration => {
            builder.restart_grace(std::time::Duration::ZERO).failover_grace(Default::default())
        }
    };
    builder.clone().connect_lazy().map_err(misspelt)?;
    Ok(manager(builder.connect().await.map_err(failed)?))
}

#[cfg(not(feature = "postgres"))]
async fn postgres(_: &str, _: Option<&str>, _: Purpose) -> Result<LockManager, Failure> {
    Err(Failure::new(Status::Usage, "this lockctl was built without the `postgres` feature"))
}

/// Its errors name the key, which the user has just typed.
fn manager(backend: impl LockBackend) -> LockManager {
    LockManager::builder(backend).trace_keys(true).build()
}

fn misspelt(error: BackendError) -> Failure {
    Failure::with_causes(Status::Usage, &error)
}

fn failed(error: BackendError) -> Failure {
    Failure::with_causes(Status::Store, &error)
}

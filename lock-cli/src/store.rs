//! From a URL to a manager.

use std::time::Duration;

use lock_core::{BackendError, LockManager};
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
    let builder = || {
        let mut builder = RedisBackend::builder(url);
        if let Some(prefix) = prefix {
            builder = builder.prefix(prefix);
        }
        match purpose {
            Purpose::Locking => builder,
            Purpose::Administration => builder.restart_grace(Duration::ZERO).allow_eviction(true),
        }
    };
    builder().connect_lazy().map_err(misspelt)?;
    Ok(LockManager::new(builder().connect().await.map_err(failed)?))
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
    builder.clone().connect_lazy().map_err(misspelt)?;
    Ok(LockManager::new(builder.connect().await.map_err(failed)?))
}

#[cfg(not(feature = "postgres"))]
async fn postgres(_: &str, _: Option<&str>, _: Purpose) -> Result<LockManager, Failure> {
    Err(Failure::new(Status::Usage, "this lockctl was built without the `postgres` feature"))
}

fn misspelt(error: BackendError) -> Failure {
    Failure::with_causes(Status::Usage, &error)
}

fn failed(error: BackendError) -> Failure {
    Failure::with_causes(Status::Store, &error)
}

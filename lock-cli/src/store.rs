//! From a URL to a manager.

use lock_connect::Builder;
use lock_core::{BackendError, LockManager};

use crate::args::StoreArgs;
use crate::failure::{Failure, Status};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Locking,
    /// Takes no lock, so the checks that protect a new holder do not apply.
    Administration,
    /// Has the settings for locking, and goes on with a store that is unfit for it.
    Diagnosis,
}

pub(crate) async fn connect(args: &StoreArgs, purpose: Purpose) -> Result<LockManager, Failure> {
    let url =
        args.url.as_deref().map(str::trim).filter(|url| !url.is_empty()).ok_or_else(|| {
            Failure::new(
                Status::Usage,
                "no store: give --url or set LOCK_URL, as in redis://127.0.0.1",
            )
        })?;
    let builder = || builder(url, args.prefix.as_deref(), purpose);
    // First, so that a mistake in the URL is told from a failure of the store.
    let unchecked = builder()?.connect_lazy().map_err(misspelt)?;
    let backend = match (builder()?, purpose) {
        (Builder::Redis(_), Purpose::Administration) | (_, Purpose::Diagnosis) => unchecked,
        #[cfg(feature = "etcd")]
        (Builder::Etcd(_), Purpose::Administration) => unchecked,
        (builder, _) => builder.connect().await.map_err(failed)?,
    };
    // Its errors name the key, which the user has just typed.
    Ok(LockManager::builder(backend).trace_keys(true).build())
}

#[allow(unused_variables, reason = "only some stores need the purpose")]
fn builder(url: &str, prefix: Option<&str>, purpose: Purpose) -> Result<Builder, Failure> {
    let usage = |message| Err(Failure::new(Status::Usage, message));
    match (Builder::new(url).map_err(misspelt)?, prefix) {
        (Builder::Local, _) => {
            usage("local:// excludes no other process, so lockctl cannot use it")
        }
        (Builder::Redis(redis), Some(prefix)) => Ok(Builder::Redis(redis.prefix(prefix).into())),
        #[cfg(feature = "etcd")]
        (Builder::Etcd(etcd), Some(prefix)) => Ok(Builder::Etcd(etcd.prefix(prefix).into())),
        (_, Some(prefix)) if !prefix.is_empty() => usage(
            "--prefix is for Redis and etcd; with PostgreSQL or MySQL, put lock_table=NAME in the URL",
        ),
        #[cfg(feature = "postgres")]
        (Builder::Postgres(postgres), _) if purpose == Purpose::Administration => {
            let none = std::time::Duration::ZERO;
            let postgres = postgres.create_table(false).restart_grace(none).failover_grace(none);
            Ok(Builder::Postgres(postgres.into()))
        }
        #[cfg(feature = "mysql")]
        (Builder::MySql(mysql), _) if purpose == Purpose::Administration => {
            let none = std::time::Duration::ZERO;
            let mysql = mysql.create_table(false).restart_grace(none).failover_grace(none);
            Ok(Builder::MySql(mysql.allow_unflushed(true).into()))
        }
        #[cfg(feature = "sqlite")]
        (Builder::Sqlite(sqlite), _) if purpose == Purpose::Administration => {
            Ok(Builder::Sqlite(sqlite.create_file(false)))
        }
        (builder, _) => Ok(builder),
    }
}

fn misspelt(error: BackendError) -> Failure {
    Failure::with_causes(Status::Usage, &error)
}

fn failed(error: BackendError) -> Failure {
    Failure::with_causes(Status::Store, &error)
}

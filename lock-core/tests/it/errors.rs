//! What an error shows, and what it says about a retry.

use lock_core::{LockError, LockManager, distributed_lock};
use lock_testkit::MemoryBackend;

use crate::probe::{ms, secs};

const TOKEN: &str = "hunter2";

#[distributed_lock(key = "oauth:{token}", manager = locks, wait = 0, ttl = ttl)]
async fn refresh(locks: &LockManager, token: &str, ttl: i64) -> Result<(), LockError> {
    Ok(())
}

/// One error of each kind that has a key.
async fn errors(store: &MemoryBackend, locks: &LockManager) -> Vec<LockError> {
    let key = format!("oauth:{TOKEN}");
    let request = || locks.lock(&key).name("oauth:{token}");
    let rival = store.hold(&key).await;
    let mut errors = vec![refresh(locks, TOKEN, 30).await, request().wait(ms(0)).wait_free().await];
    drop(rival);
    errors.push(refresh(locks, TOKEN, 0).await);
    errors.push(request().shared().run(|_| refresh(locks, TOKEN, 30)).await.unwrap());
    errors.push(request().run(|_| async { store.lose(&key) }).await);
    store.fail();
    errors.push(refresh(locks, TOKEN, 30).await);
    locks.shutdown().await;
    errors.push(refresh(locks, TOKEN, 30).await);
    errors.push(request().campaign().changed().await.map(drop));
    errors.into_iter().map(Result::unwrap_err).collect()
}

#[tokio::test(start_paused = true)]
async fn an_error_shows_the_template_unless_keys_are_traced() {
    for trace_keys in [false, true] {
        let store = MemoryBackend::virtual_time();
        let locks = LockManager::builder(store.clone()).trace_keys(trace_keys).build();
        for error in errors(&store, &locks).await {
            assert_eq!(error.key(), Some("oauth:hunter2"));
            for shown in [format!("{error}"), format!("{error:?}"), format!("{error:#?}")] {
                assert_eq!(shown.contains(TOKEN), trace_keys, "{shown}");
                assert_eq!(shown.contains("oauth:{token}"), !trace_keys, "{shown}");
            }
        }
    }
}

#[tokio::test]
async fn an_error_with_no_template_shows_no_key_either() {
    let (store, too_long) = (MemoryBackend::new(), TOKEN.repeat(1000));
    let (locks, _rival) = (store.manager(), store.hold(TOKEN).await);
    for error in [
        refresh(&locks, TOKEN, -1).await.unwrap_err(),
        locks.lock(TOKEN).wait(ms(0)).acquire_blocking().unwrap_err(),
        locks.lock(&too_long).acquire().await.unwrap_err(),
        locks.inspect(&too_long).await.unwrap_err(),
    ] {
        assert!(!format!("{error} {error:?}").contains(TOKEN), "{error}");
    }
}

#[tokio::test]
async fn an_error_knows_that_it_arose_inside_a_locked_body() {
    let (store, other) = (MemoryBackend::new(), MemoryBackend::new().manager());
    let (locks, _rival) = (store.manager(), store.hold("taken").await);
    let attempts = async || {
        let taken = || locks.lock("taken").wait(ms(0));
        let errors = [
            taken().run(|_| async {}).await.unwrap_err(),
            taken().acquire_blocking().unwrap_err(),
            locks.inspect("").await.unwrap_err(),
        ];
        errors.map(|error| error.is_nested())
    };
    assert_eq!(other.lock("outer").ttl(secs(60)).run(|_| attempts()).await.unwrap(), [true; 3]);
    assert_eq!(attempts().await, [false; 3]);
    assert_eq!(locks.lock_all([""; 0]).run(|_| attempts()).await.unwrap(), [false; 3]);
}

/// As anyhow prints it.
fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[tokio::test(start_paused = true)]
async fn a_stores_error_is_in_the_message_and_only_once_in_the_chain() {
    let store = MemoryBackend::virtual_time();
    let locks = store.manager();
    let body = async |_| {
        store.fail();
        tokio::time::sleep(secs(60)).await;
    };
    let lost = locks.lock("k").run(body).await.unwrap_err();
    for error in [lost, locks.lock("k").acquire().await.unwrap_err()] {
        for shown in [error.to_string(), with_causes(&error)] {
            assert_eq!(shown.matches("told to fail").count(), 1, "{shown}");
        }
    }
}

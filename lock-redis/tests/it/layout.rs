//! What is stored: format version 1, and living beside plain `SET NX` clients.

use std::time::Duration;

use lock_core::{HolderState, LockManager, Mode};
use lock_redis::RedisBackend;

use crate::support::{Rig, until_waiting};

/// Every later release must read these keys as they are.
#[tokio::test]
async fn format_version_1_is_written() {
    let rig = Rig::start().await;
    let first = rig
        .a
        .lock("order:7")
        .permits(2)
        .function("shop::ship")
        .label("a|b")
        .acquire()
        .await
        .unwrap();
    let value: String = rig.admin.ask("GET lock:order:7").await;
    let (head, tail) = value.split_at(37);
    assert!(
        head.starts_with("dl1:h") && head[5..].bytes().all(|byte| byte.is_ascii_hexdigit()),
        "{value}"
    );
    assert!(tail.starts_with(&format!("|p2|{}|", std::process::id())), "{value}");
    assert!(tail.ends_with(&format!("|shop::ship|a|b|{:016}", first.fence())), "{value}");

    let _second = rig.b.lock("order:7").permits(2).acquire().await.unwrap();
    let _waiter = tokio::spawn(rig.b.lock("order:7").acquire());
    until_waiting(&rig.a, "order:7", 1).await;
    assert_eq!(rig.admin.ask::<String>("GET lock:order:7").await, "dl1:g|p2");
    let queue = r"lock:\xffqueue{69566}order:7";
    let helpers = ["", r"\xffexpiries", r"\xffholders", r"\xffleases", r"\xffwaiters"]
        .map(|suffix| format!("{queue}{suffix}"));
    let keys = rig.admin.keys().await;
    assert_eq!(keys[0], r"lock:\xffqueued{3560}");
    assert_eq!(keys[1..6], helpers);
    let counter = redis::cmd("GET")
        .arg(b"lock:\xfffence{3560}")
        .query_async::<u64>(&mut rig.admin.0.clone())
        .await;
    assert!(counter.unwrap() > first.fence());
}

#[tokio::test]
async fn format_version_1_is_read() {
    let rig = Rig::start().await;
    let stored = r#"
        local queue, owner, waiter = 'lock:\255queue{69566}order:7', string.rep('a', 32), string.rep('b', 32)
        redis.call('SET', 'lock:\255fence{3560}', '8000000000000002')
        redis.call('SET', 'lock:order:7', 'dl1:g|s')
        redis.call('ZADD', queue .. '\255expiries', '9000000000000', owner)
        redis.call('HSET', queue .. '\255holders', owner, 'dl1:k' .. owner .. '|s|41|web-1|shop::list|8000000000000001')
        redis.call('ZADD', 'lock:\255queued{3560}', '9000000000000', 'lock:order:7')
        redis.call('ZADD', queue, '8000000000000002', waiter)
        redis.call('HSET', queue .. '\255waiters', waiter,
          '8000000000000002 9000000000000 ' .. waiter .. ' dl1:h' .. waiter .. '|x|42|web-2|shop::ship|retry|')
    "#;
    redis::cmd("EVAL").arg(stored).arg(0).exec_async(&mut rig.admin.0.clone()).await.unwrap();
    let lock = rig.a.inspect("order:7").await.unwrap();
    assert_eq!(
        (lock.holders[0].mode, lock.holders[0].state),
        (Mode::Shared, HolderState::Lingering)
    );
    assert_eq!(lock.waiters[0].caller.label.as_deref(), Some("retry"));
    assert!(rig.a.lock("order:7").shared().try_acquire().await.unwrap().is_none());

    rig.a.force_release("order:7").await.unwrap();
    let holder = rig.a.inspect("order:7").await.unwrap().holders.remove(0);
    assert_eq!(holder.caller.unwrap().host, "web-2");
    assert!(holder.fence.unwrap() > 8_000_000_000_000_002);
}

#[tokio::test]
async fn every_mode_and_a_plain_set_nx_client_exclude_each_other() {
    let rig = Rig::start().await;
    let locks = LockManager::new(
        RedisBackend::builder(rig.server.url()).prefix("").connect().await.unwrap(),
    );
    let plain_acquire =
        async || rig.admin.ask::<Option<String>>("SET k theirs NX PX 300000").await.is_some();
    for request in [locks.lock("k"), locks.lock("k").shared(), locks.lock("k").permits(2)] {
        let guards = (
            request.clone().acquire().await.unwrap(),
            request.clone().try_acquire().await.unwrap(),
        );
        assert!(!plain_acquire().await);
        drop(guards);
        rig.admin.until_empty().await;

        assert!(plain_acquire().await);
        assert!(request.clone().try_acquire().await.unwrap().is_none());
        assert_eq!(locks.inspect("k").await.unwrap().holders[0].caller, None);
        let waiter = tokio::spawn(request.wait(Duration::from_secs(20)).run(|_| async {}));
        until_waiting(&locks, "k", 1).await;
        assert_eq!(rig.admin.ask::<String>("GETDEL k").await, "theirs");
        waiter.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn clients_whose_prefixes_overlap_still_exclude_each_other() {
    let rig = Rig::start().await;
    let bare = LockManager::new(
        RedisBackend::builder(rig.server.url()).prefix("").connect().await.unwrap(),
    );
    let _readers =
        tokio::try_join!(rig.a.lock("k").shared().acquire(), rig.b.lock("k").shared().acquire())
            .unwrap();
    assert!(bare.lock("lock:k").try_acquire().await.unwrap().is_none());
}

#[tokio::test]
async fn the_marker_is_written_in_its_documented_form() {
    let rig = Rig::start().await;
    let get = redis::Cmd::get(b"lock:\xffserver{3560}");
    let marker: String = get.query_async(&mut rig.admin.0.clone()).await.unwrap();
    let (fields, info): (Vec<&str>, String) =
        (marker.split(' ').collect(), rig.admin.ask("INFO server").await);
    assert_eq!((fields.len(), fields[0], fields[3]), (14, "dl1", "restart"), "{marker}");
    assert!(info.contains(&format!("run_id:{}", fields[5].strip_suffix("/0").unwrap())));
}

//! The released format of the table's rows, column by column. These examples must never change.

use lock_core::backend::{Claim, Revocation};
use lock_core::{HolderState, LockBackend, Mode};
use serde_json::{Value, json};
use tokio_postgres::Client;

use crate::setup::*;

/// The row of the key `k`, with its body decoded.
async fn row(client: &Client) -> Value {
    let sql = "SELECT (to_jsonb(l) - 'revision'
        || jsonb_build_object('body', convert_from(body, 'UTF8')::jsonb))::text
        FROM lock_leases AS l WHERE key = 'k'";
    serde_json::from_str(client.query_one(sql, &[]).await.unwrap().get(0)).unwrap()
}

#[tokio::test]
async fn rows_are_written_as_released() {
    let (_, backend, client) = fresh().await;
    let [first, second] = [(); 2].map(|()| Claim::new("k", Mode::Shared, LONG));
    let caller = first.caller();
    let who = json!({
        "mode": "shared", "host": caller.host, "process": caller.process,
        "function": caller.function, "label": null,
    });
    let end = |since: &Value| since.as_u64().unwrap() + 60_000_000;

    let fence = grant(&backend, &first).await;
    let plain = row(&client).await;
    let since = &plain["since"];
    let expected = json!({
        "key": "\\x6b", "expires": end(since), "turn_until": 0, "body": who,
        "owner": format!("\\x{}", first.owner()), "fence": fence, "since": since,
        "fences": null, "deadlines": null,
    });
    assert_eq!(plain, expected);

    let next = grant(&backend, &second).await;
    let general = row(&client).await;
    let later = &general["body"]["holders"][1]["since"];
    let holder = |claim: &Claim, number: u64, since: &Value| {
        json!({
            "owner": claim.owner().to_string(), "state": "active", "number": number,
            "since": since, "expires": end(since), "who": who, "route": null,
        })
    };
    let holders = [holder(&first, fence, since), holder(&second, next, later)];
    let expected = json!({
        "key": "\\x6b", "expires": end(later), "turn_until": 0,
        "body": { "holders": holders, "waiters": [] },
        "owner": null, "fence": null, "since": null,
        "fences": [fence, next], "deadlines": [end(since), end(later)],
    });
    assert_eq!(general, expected);
}

#[tokio::test]
async fn released_rows_are_read() {
    let (_, backend, client) = fresh().await;
    let rows = r#"
        INSERT INTO lock_leases (key, revision, expires, body, owner, fence, since) VALUES (
            'plain', 1, 9000000000000000,
            '{"mode":"exclusive","host":"web","process":7,"function":"ship","label":"a"}',
            '\x000102030405060708090a0b0c0d0e0f', 11, 1700000000000000
        );
        INSERT INTO lock_leases (key, revision, expires, body, fences, deadlines) VALUES (
            'general', 2, 9000000000000000,
            '{"holders":[{"owner":"000102030405060708090a0b0c0d0e10","state":"revoked",
                "number":12,"since":1700000000000000,"expires":9000000000000000,"route":null,
                "who":{"mode":"permits(1)","host":"web","process":7,"function":"ship","label":null}
            }],"waiters":[{"owner":"000102030405060708090a0b0c0d0e11","state":"active",
                "number":13,"since":1700000000000000,"expires":9000000000000000,
                "route":{"client":1,"channel":2,"listening":true},
                "who":{"mode":"shared","host":"job","process":8,"function":"sum","label":"b"}
            }]}', '{}', '{}'
        )"#;
    client.batch_execute(rows).await.unwrap();
    let holder = async |key| {
        let holder = backend.inspect(key).await.unwrap().holders.remove(0);
        (holder.mode, holder.state, holder.fence.unwrap(), holder.caller.unwrap().label)
    };

    assert!(is_busy(&backend, "plain").await && is_busy(&backend, "general").await);
    assert_eq!(holder("plain").await, (Mode::Exclusive, HolderState::Active, 11, Some("a".into())));
    assert_eq!(holder("general").await, (Mode::Permits(1), HolderState::Revoked, 12, None));
    backend.revoke("general", Revocation::Immediate).await.unwrap();
    let (mode, state, fence, label) = holder("general").await;
    assert_eq!((mode, state, label), (Mode::Shared, HolderState::Active, Some("b".into())));
    assert!(fence > 13);
}

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use lock_core::{LockError, distributed_lock};

use crate::{Locked, with_store};

const REGION: &str = "eu";

mod config {
    pub(super) const SHARD: u8 = 3;
}

struct Order {
    id: u64,
    lines: (u8, (f32, char)),
    r#type: &'static str,
}

struct Shop {
    tenant: String,
}

impl Shop {
    const KIND: &str = "shop";

    #[distributed_lock(
        key = "{Self::KIND}:{self.tenant}:{order.id}:{order.lines.1.1}:{order.type}"
    )]
    async fn fields(&self, order: &Order) -> Locked {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_template_takes_fields_and_constants() {
    #[distributed_lock(key = "{REGION}/{config::SHARD}/{type}/{r#type}")]
    async fn constants(r#type: char) -> Locked {
        Ok(())
    }

    with_store(async |store| {
        let order = Order { id: 7, lines: (1, (2.0, 'z')), r#type: "gift" };
        Shop { tenant: "acme".into() }.fields(&order).await.unwrap();
        constants('t').await.unwrap();
        assert_eq!(store.locked_keys(), ["shop:acme:7:z:gift", "eu/3/t/t"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_template_renders_as_format_does() {
    macro_rules! check {
        ($store:ident: $($template:literal)*) => {$({
            #[distributed_lock(key = $template)]
            async fn render(id: u32, name: &str, price: f64, width: usize) -> Locked<String> {
                Ok(format!(
                    concat!($template, "\0{id}{name}{price}{width}"),
                    id = id, name = name, price = price, width = width
                ))
            }
            let formatted = render(255, "a\"é", 1.256, 6).await.unwrap();
            assert_eq!($store.locked_keys().pop().as_deref(), formatted.split('\0').next());
        })*};
    }

    with_store(async |store| {
        check!(store: "plain" "{id}{id}" "{{{id}}}" "}}{{" "{id:08}" "{id:#x}" "{name:?}" "{id }"
            "{price:.2}" "{id:width$}" "{price:>0width$.width$}" "{id::>5}" "{id:}^7}" "{id:$<5}"
            "{id:*>5}" r"\{name}\n" "\u{7b}id}\t🔒");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_expression_is_borrowed_as_the_key() {
    #[distributed_lock(key = name)]
    async fn owned(name: String) -> Locked<String> {
        Ok(name)
    }
    #[distributed_lock(keys = [REGION, shared, &cow, format!("f:{}", shared.len()), "t:{cow}"])]
    async fn mixed(shared: Arc<str>, cow: Cow<'_, str>) -> Locked {
        Ok(())
    }

    with_store(async |store| {
        assert_eq!(owned("{x}".into()).await.unwrap(), "{x}");
        mixed("arc".into(), "cow".into()).await.unwrap();
        let mut keys = store.locked_keys();
        keys.sort();
        assert_eq!(keys, ["arc", "cow", "eu", "f:3", "t:cow", "{x}"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn keys_come_from_any_collection() {
    #[distributed_lock(keys = names)]
    async fn vector(names: Vec<String>) -> Locked<Vec<String>> {
        Ok(names)
    }
    #[distributed_lock(keys = &names)]
    async fn slice(names: &[&str]) -> Locked {
        Ok(())
    }
    #[distributed_lock(keys = ids.iter().map(|id| format!("id:{id}")))]
    async fn iterator(ids: BTreeSet<u8>) -> Locked<usize> {
        Ok(ids.len())
    }

    with_store(async |store| {
        assert_eq!(vector(vec!["a".into()]).await.unwrap(), ["a"]);
        slice(&["b", "b"]).await.unwrap();
        assert_eq!(iterator([1, 2].into()).await.unwrap(), 2);
        assert_eq!(store.locked_keys(), ["a", "b", "id:1", "id:2"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn templates_in_a_slice_or_a_vec_are_still_templates() {
    #[distributed_lock(keys = &["slice:{id}"])]
    async fn slice(id: u8) -> Locked {
        Ok(())
    }
    #[distributed_lock(keys = vec![&"vec:{id}"])]
    async fn vector(id: u8) -> Locked {
        Ok(())
    }

    with_store(async |store| {
        slice(1).await.unwrap();
        vector(2).await.unwrap();
        assert_eq!(store.locked_keys(), ["slice:1", "vec:2"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn duplicates_count_once_and_no_keys_lock_nothing() {
    #[distributed_lock(keys = ["account:{from}", "account:{to}"], lease = lease)]
    async fn transfer(from: u8, to: u8) -> Locked<bool> {
        Ok(lease.fence_of("account:1").is_some())
    }
    #[distributed_lock(keys = [])]
    async fn nothing() -> Locked<u8> {
        Ok(1)
    }

    with_store(async |store| {
        assert!(transfer(1, 1).await.unwrap());
        assert_eq!(nothing().await.unwrap(), 1);
        assert_eq!(store.locked_keys(), ["account:1"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_rendered_key_past_the_limits_is_invalid() {
    #[distributed_lock(key = "{name}")]
    async fn named(name: &str) -> Locked {
        Ok(())
    }

    with_store(async |_| {
        named(&"k".repeat(2048)).await.unwrap();
        for name in [String::new(), "k".repeat(2049)] {
            assert!(matches!(named(&name).await, Err(LockError::Invalid { .. })));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_later_key_may_await_in_a_function_that_is_sent() {
    #[distributed_lock(keys = ["order:{id}", async { id.to_string() }.await])]
    async fn both(id: u8) -> Locked {
        Ok(())
    }

    fn sent<F: Send>(future: F) -> F {
        future
    }

    with_store(async |store| {
        sent(both(1)).await.unwrap();
        assert_eq!(store.locked_keys(), ["1", "order:1"]);
    })
    .await;
}

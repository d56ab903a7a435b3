use std::fmt::Display;

use async_trait::async_trait;
use lock_core::distributed_lock;
use lock_testkit::MemoryBackend;
use tokio::task::yield_now;

use crate::{Locked, with_store};

struct Warehouse {
    store: MemoryBackend,
    name: &'static str,
}

#[async_trait]
trait Shipping: Sync {
    fn store(&self) -> &MemoryBackend;

    async fn ship(&self, id: u8) -> Locked<bool>;

    async fn label(&mut self, order: (u8, String), copies: u8) -> Locked<Box<dyn Display + Send>>;

    async fn traced(&self, order: (u8, u8)) -> Locked<bool>;

    #[distributed_lock(key = "default:{id}")]
    async fn by_default(&self, id: u8) -> Locked<bool> {
        Ok(self.store().is_locked("default:1"))
    }
}

#[async_trait]
impl Shipping for Warehouse {
    fn store(&self) -> &MemoryBackend {
        &self.store
    }

    #[distributed_lock(key = "{self.name}:{id}")]
    async fn ship(&self, id: u8) -> Locked<bool> {
        yield_now().await;
        Ok(self.store.is_locked("north:1"))
    }

    #[distributed_lock(key = "label:{id}", when = copies > id, wait = 0, on_busy = Ok(Box::new(text)))]
    async fn label(
        &mut self,
        (id, text): (u8, String),
        mut copies: u8,
    ) -> Locked<Box<dyn Display + Send>> {
        copies += 1;
        Ok(Box::new(text.len() + usize::from(copies)))
    }

    #[tracing::instrument(skip_all)]
    #[distributed_lock(key = "traced:{id}")]
    async fn traced(&self, (id, _): (u8, u8)) -> Locked<bool> {
        Ok(self.store.is_locked("traced:1"))
    }
}

#[tokio::test(start_paused = true)]
async fn under_async_trait_the_lock_covers_the_awaited_body() {
    with_store(async |store| {
        let warehouse: &dyn Shipping = &Warehouse { store: store.clone(), name: "north" };
        let call = warehouse.ship(1);
        assert_eq!(store.locked_keys(), [""; 0]);
        assert!(call.await.unwrap());
        assert!(!store.is_locked("north:1"));
        assert!(warehouse.by_default(1).await.unwrap());
        assert!(warehouse.traced((1, 2)).await.unwrap());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn under_async_trait_options_see_the_names_in_patterns() {
    with_store(async |store| {
        let mut warehouse = Warehouse { store: store.clone(), name: "north" };
        assert_eq!(warehouse.label((1, "ab".into()), 2).await.unwrap().to_string(), "5");
        let _rival = store.hold("label:1").await;
        assert_eq!(warehouse.label((1, "ab".into()), 2).await.unwrap().to_string(), "ab");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn native_async_methods_and_their_defaults_are_locked() {
    trait Job {
        fn run(&self, store: &MemoryBackend) -> impl Future<Output = Locked<bool>> + Send;

        #[distributed_lock(key = "default")]
        async fn by_default(&self, store: &MemoryBackend) -> Locked<bool> {
            Ok(store.is_locked("default"))
        }
    }
    impl Job for u8 {
        #[distributed_lock(key = "job:{self}")]
        async fn run(&self, store: &MemoryBackend) -> Locked<bool> {
            Ok(store.is_locked("job:1"))
        }
    }

    with_store(async |store| {
        assert!(1.run(store).await.unwrap());
        assert!(1.by_default(store).await.unwrap());
    })
    .await;
}

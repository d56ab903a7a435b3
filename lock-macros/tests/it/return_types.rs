use std::error::Error;
use std::fmt::Display;

use lock_core::{LockError, distributed_lock};

use crate::{Locked, with_store};

#[tokio::test(start_paused = true)]
async fn impl_trait_is_inferred_from_the_body() {
    #[distributed_lock(key = "k")]
    async fn iterator(limit: u8) -> Result<impl Iterator<Item = u8>, LockError> {
        Ok(0..limit)
    }
    #[distributed_lock(key = "k")]
    async fn closure() -> Locked<impl Fn(&str) -> &str> {
        Ok(str::trim)
    }
    #[distributed_lock(key = "k", on_error = |error| error.to_string())]
    async fn bare() -> impl Display {
        String::from("ran")
    }

    with_store(async |_| {
        assert_eq!(iterator(3).await.unwrap().count(), 3);
        assert_eq!(closure().await.unwrap()(" a "), "a");
        assert_eq!(bare().await.to_string(), "ran");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn branches_coerce_to_the_return_type() {
    #[distributed_lock(key = "k", on_busy = Ok(Box::new('b')))]
    async fn boxed(choice: u8) -> Locked<Box<dyn Display>> {
        if choice == 0 {
            return Ok(Box::new(0.5));
        }
        if choice == 1 { Ok(Box::new(1)) } else { Ok(Box::new("two")) }
    }
    #[distributed_lock(key = "k", on_error = |error| Box::new(error))]
    async fn bare(first: bool) -> Box<dyn Display> {
        if first { Box::new(1) } else { Box::new("two") }
    }

    with_store(async |_| {
        for (choice, text) in [(0, "0.5"), (1, "1"), (2, "two")] {
            assert_eq!(boxed(choice).await.unwrap().to_string(), text);
        }
        assert_eq!(bare(false).await.to_string(), "two");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_body_may_only_succeed_only_fail_or_never_reach_its_end() {
    #[rustfmt::skip]
    #[distributed_lock(key = "k")]
    async fn ok() -> Result<u8, Box<dyn Error>> { Ok(1) }
    #[distributed_lock(key = "k")]
    async fn err() -> Result<u8, Box<dyn Error + Send + Sync>> {
        Err("refused".into())
    }
    #[distributed_lock(key = "k")]
    async fn looping(mut count: u8) -> Locked<u8> {
        loop {
            count += 1;
            if count == 3 {
                return Ok(count);
            }
        }
    }
    #[distributed_lock(key = "k", on_error = |error| panic!("{error}"))]
    async fn never() -> ! {
        panic!("ran")
    }

    with_store(async |store| {
        assert_eq!(ok().await.unwrap(), 1);
        assert_eq!(err().await.unwrap_err().to_string(), "refused");
        assert_eq!(looping(0).await.unwrap(), 3);
        assert!(!store.is_locked("k"));
        let panic = tokio::spawn(store.manager().scope(never())).await.unwrap_err().into_panic();
        assert_eq!(panic.downcast_ref(), Some(&"ran"));
        ok().await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_daemon_that_ends_only_with_its_lock_may_say_so() {
    #[distributed_lock(key = "k", max_hold = 5)]
    async fn never() -> Locked<!> {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    }
    #[distributed_lock(key = "k", max_hold = 5)]
    async fn infallible() -> Locked<std::convert::Infallible> {
        std::future::pending().await
    }

    with_store(async |_| {
        let (Err(first), Err(second)) = (never().await, infallible().await);
        assert!(first.is_lost() && second.is_lost());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn anyhow_carries_the_bodys_errors_and_the_locks() {
    #[distributed_lock(key = "k", wait = 0)]
    async fn parse(text: &str) -> anyhow::Result<u8> {
        anyhow::ensure!(!text.is_empty(), "empty");
        Ok(text.parse()?)
    }

    with_store(async |store| {
        assert_eq!(parse("7").await.unwrap(), 7);
        assert!(parse("x").await.unwrap_err().is::<std::num::ParseIntError>());
        let _rival = store.hold("k").await;
        assert!(parse("7").await.unwrap_err().downcast::<LockError>().unwrap().is_busy());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_return_value_may_borrow_from_the_arguments() {
    struct Shelf(Vec<u8>);
    impl Shelf {
        #[distributed_lock(key = "shelf:{self.0:?}")]
        async fn first(&mut self) -> Locked<&mut u8> {
            Ok(&mut self.0[0])
        }
    }
    #[distributed_lock(key = "{text}")]
    async fn words(text: &str) -> Locked<impl Iterator<Item = &str>> {
        Ok(text.split(' '))
    }

    with_store(async |_| {
        let mut shelf = Shelf(vec![1]);
        *shelf.first().await.unwrap() = 2;
        assert_eq!(shelf.0, [2]);
        assert_eq!(words("a b").await.unwrap().last(), Some("b"));
    })
    .await;
}

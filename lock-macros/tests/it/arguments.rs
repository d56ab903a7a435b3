use std::fmt::Display;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use lock_core::distributed_lock;

use crate::{Locked, with_store};

/// The shape of a web framework's extractors.
struct Path<T>(T);

struct Order {
    id: u8,
    owner: String,
    amount: u32,
}

#[tokio::test(start_paused = true)]
async fn patterns_bind_for_the_options_and_for_the_body() {
    #[distributed_lock(key = "{x}:{y}:{a}:{b}:{first}:{copied}")]
    #[allow(clippy::toplevel_ref_arg, clippy::trivially_copy_pass_by_ref)]
    async fn bindings(
        mut x: u8,
        ref y: String,
        _: u8,
        (mut a, ref b): (u8, String),
        [first, ..]: [u8; 3],
        &copied: &u8,
    ) -> Locked<String> {
        x += 1;
        a += 1;
        Ok(format!("{x}{y}{a}{b}"))
    }
    #[distributed_lock(key = "{shop}:{id}:{name}", when = amount > 10 && name == "ann")]
    async fn handler(
        Path((shop, _)): Path<(String, u8)>,
        Order { id, owner: name, amount }: Order,
    ) -> Locked<String> {
        Ok(shop + &name)
    }

    with_store(async |store| {
        let text = bindings(1, "y".into(), 0, (3, "b".into()), [5; 3], &6).await.unwrap();
        assert_eq!(text, "2y4b");
        for amount in [10, 11] {
            let order = Order { id: 7, owner: "ann".into(), amount };
            assert_eq!(handler(Path(("s".into(), 0)), order).await.unwrap(), "sann");
        }
        assert_eq!(store.locked_keys(), ["1:y:3:b:5:6", "s:7:ann"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn generics_are_kept() {
    #[distributed_lock(key = "{N}:{value}:{other}")]
    async fn generic<'a, T, const N: usize>(value: &'a T, other: &impl Display) -> Locked<&'a T>
    where
        T: Display + ?Sized,
    {
        Ok(value)
    }

    with_store(async |store| {
        assert_eq!(generic::<str, 2>("v", &'o').await.unwrap(), "v");
        assert_eq!(store.locked_keys(), ["2:v:o"]);
    })
    .await;
}

struct Counter(u8);

impl Counter {
    #[distributed_lock(key = "{self.0}")]
    async fn by_reference(&self) -> Locked<String> {
        Ok(format!("{}", self.0 + 1))
    }
    #[distributed_lock(key = "{self.0}")]
    async fn by_mutable_reference(&mut self) -> Locked {
        macro_rules! bump {
            () => {
                self.0 += 1
            };
        }
        bump!();
        Ok(())
    }
    #[distributed_lock(key = "{self.0}")]
    async fn pinned(mut self: Pin<&mut Self>) -> Locked {
        self.0 += 1;
        Ok(())
    }
    #[distributed_lock(key = "{self.0}")]
    async fn by_value(mut self) -> Locked<Box<Self>> {
        self.0 += 1;
        Ok(Box::new(self))
    }
    #[distributed_lock(key = "{self.0}")]
    async fn boxed(self: Box<Self>) -> Locked<Rc<Self>> {
        Ok(Rc::new(Self(self.0 + 1)))
    }
    #[distributed_lock(key = "{self.0}")]
    async fn counted(self: Rc<Self>) -> Locked<Arc<Self>> {
        Ok(Arc::new(Self(self.0 + 1)))
    }
    #[distributed_lock(key = "{self.0}")]
    async fn atomic(self: &Arc<Self>) -> Locked<Arc<Self>> {
        Ok(Arc::clone(self))
    }
}

#[tokio::test(start_paused = true)]
async fn every_receiver_works() {
    with_store(async |store| {
        let mut counter = Counter(0);
        counter.by_mutable_reference().await.unwrap();
        Pin::new(&mut counter).pinned().await.unwrap();
        let counter = counter.by_value().await.unwrap().boxed().await.unwrap();
        let counter = counter.counted().await.unwrap().atomic().await.unwrap();
        assert_eq!(counter.by_reference().await.unwrap(), "6");
        assert_eq!(store.locked_keys(), ["0", "1", "2", "3", "4", "5", "5"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn attributes_on_parameters_and_inside_the_body_apply() {
    #[distributed_lock(key = "{id}")]
    async fn conditional(
        #[cfg(not(test))] absent: Missing,
        #[cfg(not(test))] (id, _): Missing,
        #[cfg(test)] (id, _): (u8, u8),
        #[allow(unused_variables)] allowed: u8,
        #[expect(unused_variables)] expected: u8,
    ) -> Locked<u8> {
        #![expect(non_snake_case)]
        let Doubled = id * 2;
        Ok(Doubled)
    }

    with_store(async |_| assert_eq!(conditional((2, 0), 0, 0).await.unwrap(), 4)).await;
}

/// An expectation that goes unmet fails the build.
#[tokio::test(start_paused = true)]
async fn the_functions_own_warnings_remain() {
    #[distributed_lock(key = "{id}")]
    #[expect(unused_variables)]
    async fn unused_argument(id: u8, name: String) -> Locked {
        Ok(())
    }
    #[distributed_lock(key = "{id}")]
    #[expect(unused_mut)]
    async fn needless_mut(mut id: u8) -> Locked<u8> {
        Ok(id)
    }
    #[distributed_lock(key = "k")]
    #[expect(unreachable_code)]
    async fn unreachable() -> Locked {
        return Ok(());
        Ok(())
    }
    #[distributed_lock(key = "k")]
    #[expect(dead_code)]
    async fn never_called() -> Locked {
        const FIRST: () = ();
        Ok(FIRST)
    }

    with_store(async |_| {
        unused_argument(1, String::new()).await.unwrap();
        assert_eq!(needless_mut(1).await.unwrap(), 1);
        unreachable().await.unwrap();
    })
    .await;
}

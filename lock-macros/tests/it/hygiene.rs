use lock_core::distributed_lock;

use crate::{Locked, with_store};

#[tokio::test(start_paused = true)]
async fn generated_names_never_meet_the_users() {
    #[distributed_lock(key = "{__lock_keys}:{__arg2}", ttl = __lock_ttl, wait = __lock_ttl + 1)]
    #[allow(clippy::used_underscore_binding)]
    async fn clash(
        __lock_keys: u8,
        __lock_section: u8,
        (__lock_body, __lock_ttl): (u8, u8),
        __arg2: u8,
        __lock_returns: u8,
    ) -> Locked<[u8; 5]> {
        '__lock: {
            break '__lock Ok([__lock_keys, __lock_section, __lock_body, __arg2, __lock_returns]);
        }
    }

    with_store(async |store| {
        assert_eq!(clash(1, 2, (3, 9), 4, 5).await.unwrap(), [1, 2, 3, 4, 5]);
        assert_eq!(store.locked_keys(), ["1:4"]);
    })
    .await;
}

#[no_implicit_prelude]
mod without_prelude {
    use ::lock_core as reexported;

    #[allow(unused_macros)]
    macro_rules! format {
        ($($any:tt)*) => {
            compile_error!("the user's macro was called")
        };
    }

    #[reexported::distributed_lock(
        keys = ["{id}"], ttl = id, when = id > 0, on_lost = finish, crate = reexported,
        on_busy = 0, on_error = |_| 0,
    )]
    pub(super) async fn call((id,): (u8,)) -> u8 {
        id
    }
}

#[tokio::test(start_paused = true)]
async fn the_expansion_needs_nothing_in_scope() {
    with_store(async |_| assert_eq!(without_prelude::call((1,)).await, 1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_macro_may_supply_the_arguments_and_the_body() {
    macro_rules! locked {
        ($name:ident($argument:ident: $type:ty) $body:block) => {
            #[distributed_lock(key = "made:{id}")]
            async fn $name($argument: $type) -> Locked<u8> $body
        };
    }
    locked!(double(id: u8) { Ok(id * 2) });

    with_store(async |store| {
        assert_eq!(double(2).await.unwrap(), 4);
        assert_eq!(store.locked_keys(), ["made:2"]);
    })
    .await;
}

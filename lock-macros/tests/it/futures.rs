use std::cell::Cell;
use std::hint::black_box;
use std::rc::Rc;

use lock_core::distributed_lock;
use lock_testkit::MemoryBackend;
use tokio::task::yield_now;
use tracing::{Span, instrument};

use crate::{Locked, with_store};

#[tokio::test(start_paused = true)]
async fn the_future_is_send_when_the_body_is() {
    // `Cell` is not `Sync`, so a reference to it must not live across an await.
    #[distributed_lock(
        keys = ["{cell:?}", format!("{part:?}")],
        when = Rc::new(part.get()) > Rc::new(0),
        ttl = *Rc::new(cell.get()),
        on_busy = Ok(part.get()),
        lease = lease,
    )]
    async fn call(cell: Cell<u8>, (part, _): (Cell<u8>, u8)) -> Locked<u8> {
        yield_now().await;
        Ok(cell.get() + u8::from(lease.is_some()))
    }

    with_store(async |store| {
        let call = store.manager().scope(call(Cell::new(1), (Cell::new(2), 0)));
        assert_eq!(tokio::spawn(call).await.unwrap().unwrap(), 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_body_may_hold_an_rc() {
    #[distributed_lock(key = "{counted}")]
    async fn local(counted: Rc<u8>) -> Locked<Rc<u8>> {
        yield_now().await;
        Ok(counted)
    }

    with_store(async |_| assert_eq!(*local(Rc::new(1)).await.unwrap(), 1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_recursive_call_re_enters() {
    #[distributed_lock(key = "k", wait = 0)]
    async fn depth(levels: u8) -> Locked<u8> {
        if levels == 0 { Ok(0) } else { Ok(Box::pin(depth(levels - 1)).await? + 1) }
    }

    with_store(async |_| assert_eq!(depth(3).await.unwrap(), 3)).await;
}

#[tokio::test(start_paused = true)]
async fn it_stacks_with_instrument_in_both_orders() {
    struct NotDebug;

    /// The name and the fields of the span that `#[instrument]` made.
    fn instrumented() -> (&'static str, Vec<&'static str>) {
        use tracing_subscriber::registry::{LookupSpan, Registry};
        let found = Span::current().with_subscriber(|(id, subscriber)| {
            let span = subscriber.downcast_ref::<Registry>()?.span(id)?;
            let ours = span.scope().find(|span| span.metadata().target() == module_path!())?;
            Some((ours.name(), ours.fields().iter().map(|field| field.name()).collect()))
        });
        found.flatten().unwrap()
    }

    type Seen = Locked<(&'static str, Vec<&'static str>)>;

    #[instrument(skip(secret))]
    #[distributed_lock(key = "above:{id}:{secret}")]
    async fn above((id, secret): (u8, u8), _: NotDebug) -> Seen {
        Ok(instrumented())
    }
    #[distributed_lock(key = "below:{id}")]
    #[instrument]
    async fn below(id: u8) -> Seen {
        Ok(instrumented())
    }
    #[distributed_lock(key = "patterns:{id}:{secret}")]
    #[tracing::instrument(skip(secret))]
    async fn patterns((id, secret): (u8, u8), _: NotDebug) -> Seen {
        Ok(instrumented())
    }

    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry());
    with_store(async |store| {
        assert_eq!(above((1, 2), NotDebug).await.unwrap(), ("above", vec!["id"]));
        assert_eq!(below(1).await.unwrap(), ("below", vec!["id"]));
        assert_eq!(patterns((1, 2), NotDebug).await.unwrap(), ("patterns", vec!["id"]));
        assert_eq!(store.locked_keys(), ["above:1:2", "below:1", "patterns:1:2"]);
    })
    .await;
}

#[test]
fn the_wrapper_adds_a_small_constant_to_the_futures_size() {
    async fn plain<const N: usize>(id: u64) -> Locked<u64> {
        let buffer = [0_u8; N];
        yield_now().await;
        black_box(&buffer);
        Ok(id)
    }
    #[distributed_lock(key = "{id}", ttl = 30)]
    async fn locked<const N: usize>(id: u64) -> Locked<u64> {
        let buffer = [0_u8; N];
        yield_now().await;
        black_box(&buffer);
        Ok(id)
    }
    fn overhead<const N: usize>() -> usize {
        size_of_val(&locked::<N>(0)) - size_of_val(&plain::<N>(0))
    }

    assert_eq!(overhead::<4096>(), overhead::<16384>());
    let by_hand = size_of_val(&MemoryBackend::new().manager().lock("k").run(|_| async {}));
    assert!(overhead::<0>() <= by_hand.min(2048), "{} bytes, {by_hand} by hand", overhead::<0>());
}

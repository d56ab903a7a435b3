//! Functions with and without the attribute, which record what they drop. This file is compiled on
//! both editions.

use std::future::{Future, pending, poll_fn};
use std::pin::pin;
use std::sync::Mutex;
use std::task::Poll;

use super::core_path::{self, LockError, distributed_lock};

/// Each dropped value's name, and whether the lock was held at the time.
type Drops = Vec<(&'static str, bool)>;

struct Log<'a> {
    is_locked: &'a (dyn Fn() -> bool + Sync),
    drops: Mutex<Drops>,
}

struct Noisy<'a>(&'static str, &'a Log<'a>);

impl Drop for Noisy<'_> {
    fn drop(&mut self) {
        self.1.drops.lock().unwrap().push((self.0, (self.1.is_locked)()));
    }
}

struct Record<'a> {
    id: u8,
    kept: Noisy<'a>,
    _skipped: Noisy<'a>,
}

macro_rules! twin {
    ($name:ident $(#[$attribute:meta])?) => {
        impl<'a> Noisy<'a> {
            $(#[$attribute])?
            #[allow(clippy::too_many_arguments, clippy::toplevel_ref_arg)]
            async fn $name(
                self,
                _unused: Noisy<'a>,
                _: Noisy<'a>,
                (_, _right, _): (Noisy<'a>, Noisy<'a>, Noisy<'a>),
                Record { id, kept, .. }: Record<'a>,
                ref borrowed: Noisy<'a>,
                mut replaced: Noisy<'a>,
                hangs: bool,
            ) -> Result<usize, LockError> {
                let _local = Noisy("local", kept.1);
                assert_eq!((id, replaced.0), (7, "replaced"));
                replaced = Noisy("replacement", borrowed.1);
                if hangs {
                    pending::<()>().await;
                }
                Ok(Noisy("temporary", replaced.1).0.len())
            }
        }
    };
}

twin!(plain);
twin!(locked #[distributed_lock(key = "twin:{id}", crate = core_path)]);

/// What the plain function and the locked one drop, when they end or, if `cancel`, are dropped.
///
/// # Panics
///
/// If the lock cannot be taken.
pub async fn drop_orders(is_locked: &(dyn Fn() -> bool + Sync), cancel: bool) -> [Drops; 2] {
    macro_rules! drops_of {
        ($function:ident) => {{
            let log = Log { is_locked, drops: Mutex::default() };
            let noisy = |name| Noisy(name, &log);
            let call = noisy("self").$function(
                noisy("unused"),
                noisy("wildcard"),
                (noisy("left"), noisy("middle"), noisy("right")),
                Record { id: 7, kept: noisy("kept"), _skipped: noisy("skipped") },
                noisy("borrowed"),
                noisy("replaced"),
                cancel,
            );
            drive(call, || cancel && !log.drops.lock().unwrap().is_empty()).await;
            let drops = log.drops.lock().unwrap().clone();
            drops
        }};
    }
    [drops_of!(plain), drops_of!(locked)]
}

async fn drive(call: impl Future<Output = Result<usize, LockError>>, give_up: impl Fn() -> bool) {
    let mut call = pin!(call);
    poll_fn(|context| match call.as_mut().poll(context) {
        Poll::Pending if give_up() => Poll::Ready(()),
        poll => poll.map(|result| assert!(result.is_ok())),
    })
    .await;
}

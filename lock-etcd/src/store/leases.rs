//! etcd's leases, which many entries share and nobody keeps alive.
//!
//! A lease for each call could not be batched, and one for the whole process would keep abandoned
//! entries. So an entry is renewed by moving it to a later lease, which goes through consensus.

use std::sync::Arc;
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::uptime;
use parking_lot::Mutex;

use super::terms::{Life, Lives, Term};
use crate::cluster::failure::malformed;
use crate::cluster::flight::{Flight, launch};
use crate::cluster::session::Session;
use crate::rpc::LeaseGrant;

/// The next lease is opened this long before the present one is of no more use.
const LEAD: Duration = Duration::from_millis(350);

/// An opening that takes longer may have been dropped by a change of leader.
const SLOW_OPENING: Duration = Duration::from_millis(500);

/// For each write with a lease, etcd checks the writer's right to every key that the lease has.
const MOST_USES: u32 = 512;

/// No lease is used for longer than this share of its life, and two seconds.
const USEFUL_SHARE: u32 = 64;

/// The leases that one runtime is using or opening, oldest first.
pub(crate) struct Leases {
    pub(super) lives: Arc<Lives>,
    session: Arc<Session>,
    in_use: Mutex<Vec<Lease>>,
}

struct Lease {
    life: Life,
    id: Flight<i64>,
    uses: u32,
}

impl Lease {
    fn serves(&self, term: Term, later: Duration) -> bool {
        let is_sound = match self.id.peek() {
            Some(opened) => opened.is_ok(),
            None => uptime() - self.life.asked < SLOW_OPENING,
        };
        term.is_served_by(self.life, later) && self.uses < MOST_USES && is_sound
    }

    fn is_spent(&self, now: Duration) -> bool {
        let Life { asked, seconds } = self.life;
        let useful = Duration::from_secs(seconds) / USEFUL_SHARE + Duration::from_secs(2);
        self.uses >= MOST_USES || now > asked + useful || self.id.peek().is_some_and(Result::is_err)
    }
}

impl Leases {
    pub(crate) fn new(lives: Arc<Lives>, session: Arc<Session>) -> Self {
        Self { lives, session, in_use: Mutex::default() }
    }

    pub(crate) fn get(&self, term: Term, patience: Duration) -> Flight<i64> {
        self.get_for(1, term, patience)
    }

    /// For an offer, which is seldom taken up.
    pub(crate) fn get_in_case(&self, term: Term, patience: Duration) -> Flight<i64> {
        self.get_for(0, term, patience)
    }

    fn get_for(&self, uses: u32, term: Term, patience: Duration) -> Flight<i64> {
        let mut in_use = self.in_use.lock();
        let serving =
            |in_use: &[Lease]| in_use.iter().position(|it| it.serves(term, Duration::ZERO));
        let Some(at) = serving(&in_use) else {
            let lease = self.open(&mut in_use, term, patience);
            lease.uses += uses;
            return lease.id.clone();
        };
        in_use[at].uses += uses;
        let id = in_use[at].id.clone();
        if !in_use[at..].iter().any(|it| it.uses <= MOST_USES / 2 && it.serves(term, LEAD)) {
            self.open(&mut in_use, term, patience);
        }
        id
    }

    /// Whether `term` needs no new lease.
    pub(crate) fn has(&self, term: Term) -> bool {
        self.in_use.lock().iter().any(|lease| lease.serves(term, Duration::ZERO))
    }

    pub(super) fn forget_all(&self) {
        self.in_use.lock().clear();
    }

    fn open<'a>(
        &self,
        in_use: &'a mut Vec<Lease>,
        term: Term,
        patience: Duration,
    ) -> &'a mut Lease {
        let life = Life { asked: uptime(), seconds: term.seconds() };
        let (lives, session) = (Arc::clone(&self.lives), Arc::clone(&self.session));
        let id = launch(async move {
            let request = LeaseGrant { seconds: life.seconds as i64, id: 0 };
            let answer =
                session.call(request, patience).await.map_err(BackendError::without_effect)?;
            if answer.seconds < life.seconds as i64 {
                return Err(malformed().without_effect());
            }
            lives.add(answer.id, life);
            Ok(answer.id)
        });
        in_use.retain(|lease| !lease.is_spent(life.asked));
        in_use.push(Lease { life, id, uses: 0 });
        in_use.last_mut().expect("one was added")
    }
}

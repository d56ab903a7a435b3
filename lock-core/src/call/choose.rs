//! Takes only some of a call's keys: the first that is free, or all that are. Or adopts a lease.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::acquire::{Acquire, Acquired};
use super::acquire_key::AcquireKey;
use super::next_step::Win;
use crate::backend::{OwnerToken, Purpose};
use crate::error::{LockError, LossReason};
use crate::time::{Clock, Tick, rules};

impl<'a> Acquire<'a> {
    /// Tries twice as many keys in each round, from a random one, so that a pool with room is hardly
    /// touched. Then it waits in every queue at once, which starves nobody.
    pub(super) async fn take_any(&self, keys: &mut [String]) -> Result<Acquired, LockError> {
        let (_entered, backend) = (self.admit(&keys[0])?, &*self.manager.backend);
        if backend.clock == Clock::Real {
            keys.rotate_left((u128::from(OwnerToken::random()) % keys.len() as u128) as usize);
        }
        let (mut untried, mut window, mut round) = (&*keys, 1, Duration::ZERO);
        while !untried.is_empty() {
            let (tried, began);
            ((tried, untried), began) =
                (untried.split_at(window.min(untried.len())), backend.now());
            match self.first_of(tried, Tick::LONG_AGO).await {
                Err(error) if error.is_busy() => {
                    (window, round) = (window * 2, backend.now() - began)
                }
                outcome => return outcome,
            }
        }
        // A key may have been taken only by a rival's round, which is about to give it back.
        self.first_of(keys, self.deadline.max(backend.now() + rules::let_rival_withdraw(round)))
            .await
    }

    async fn first_of(&self, keys: &[String], until: Tick) -> Result<Acquired, LockError> {
        let (mut attempts, now) = (self.attempts(keys, until), self.manager.backend.now());
        let (mut won, mut failure) = (None, None::<LockError>);
        let tries = attempts.iter_mut().enumerate();
        let mut tries: FuturesUnordered<_> =
            tries.map(async |(index, it)| (index, it.win(now).await)).collect();
        // Tries that do not wait end together, and one that is cut short is costly to clear away.
        while (won.is_none() || until == Tick::LONG_AGO)
            && let Some((index, outcome)) = tries.next().await
        {
            match outcome {
                Ok(win) => won = won.or(Some((index, win))),
                Err(error) => failure = failure.filter(|it| !it.is_busy()).or(Some(error)),
            }
        }
        drop(tries);
        let Some((index, win)) = won else {
            return Err(failure.unwrap_or_else(|| LockError::busy("")));
        };
        let winner = attempts.swap_remove(index);
        Ok(self.start_with([(winner, win)], attempts).await?.expect("it has a key"))
    }

    pub(super) async fn take_free(&self, keys: &[String]) -> Result<Option<Acquired>, LockError> {
        let _entered = self.admit(&keys[0])?;
        let (mut attempts, now) = (self.attempts(keys, Tick::LONG_AGO), self.manager.backend.now());
        let wins = join_all(attempts.iter_mut().map(|attempt| attempt.win(now))).await;
        if let Some(error) =
            wins.iter().filter_map(|win| win.as_ref().err()).find(|it| !it.is_busy())
        {
            return self.start_with([], attempts).await.and(Err(error.clone()));
        }
        let won =
            attempts.into_iter().zip(wins).filter_map(|(attempt, win)| Some((attempt, win.ok()?)));
        self.start_with(won.collect::<Vec<_>>(), Vec::new()).await
    }

    pub(super) async fn adopt(
        &self,
        key: &str,
        adoption: &Arc<Purpose>,
    ) -> Result<Acquired, LockError> {
        let _entered = self.admit(key)?;
        let mut attempt = self.one_key(key.to_owned(), Tick::LONG_AGO, Some(Arc::clone(adoption)));
        match attempt.win(self.began).await {
            Ok(win) => {
                Ok(self.start_with([(attempt, win)], Vec::new()).await?.expect("it has a key"))
            }
            Err(error) if error.is_busy() => Err(LockError::lost(key, LossReason::Gone, false)),
            Err(error) => Err(error),
        }
    }

    fn attempts(&self, keys: &[String], until: Tick) -> Vec<AcquireKey<'a>> {
        keys.iter().map(|key| self.one_key(key.clone(), until, None)).collect()
    }

    /// Keeps what was `won`, which is in key order, and gives back what the `others` have.
    async fn start_with(
        &self,
        won: impl IntoIterator<Item = (AcquireKey<'a>, Win)>,
        mut others: Vec<AcquireKey<'a>>,
    ) -> Result<Option<Acquired>, LockError> {
        let (mut kept, mut fence) = (None, 0);
        for (attempt, win) in won {
            let ownership = self.keep(kept.take(), attempt, &win);
            self.manager.watchdog.watch(&kept.insert(ownership).hold, win.sent);
            fence = win.fence;
        }
        let withdrawals = others.iter_mut().map(|it| it.withdraw(rules::CLEAN_UP_AFTER_FAILURE));
        self.attend(&kept, join_all(withdrawals)).await;
        let at = self.manager.backend.now();
        let Some(ownership) = kept else { return Ok(None) };
        self.start(&ownership, at, at).map(|()| Some(Acquired { ownership, fence, at }))
    }
}

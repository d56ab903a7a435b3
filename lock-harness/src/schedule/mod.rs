//! Which faults come next: a pure function of the seed.

mod pairing;

use std::time::Duration;

use fastrand::Rng;
pub(crate) use pairing::may_lose_data;

use crate::keys::TAGS;
use crate::kind::Kind;
use crate::leases::SHORT_TTL;
use crate::shape::Shape;

/// With more delay each way, a holder is as good as cut off while the store loses data.
const MODERATE_DELAY: Duration = Duration::from_millis(100);
/// Short enough that the second fault falls in the wake of one that takes no time.
const LONGEST_HEAD_START: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Step {
    pub(crate) kind: Kind,
    /// When it begins, from the start of its episode.
    pub(crate) offset: Duration,
    /// How long it lasts, if it is of a kind that passes.
    pub(crate) length: Duration,
    /// For a link that it slows down.
    pub(crate) delay: Duration,
    pub(crate) seat: u64,
    /// For any further choice.
    pub(crate) dice: u64,
}

/// One fault, or two at once.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Episode {
    /// The calm before it.
    pub(crate) after: Duration,
    /// Picks the shard.
    pub(crate) tag: &'static str,
    /// In the order in which they begin.
    pub(crate) steps: Vec<Step>,
}

/// What a run draws its faults from.
#[derive(Clone)]
pub(crate) struct Schedule {
    pub(crate) shape: Shape,
    pub(crate) kinds: Vec<Kind>,
    pub(crate) seats: u64,
    /// The share of episodes that get a second fault, in percent.
    pub(crate) pairs: u8,
}

impl Schedule {
    /// Deals every kind once, in a new order each time, for ever.
    pub(crate) fn episodes(&self, seed: u64) -> impl Iterator<Item = Episode> {
        // Two generators, so that the share of pairs does not change the faults that are dealt.
        let (mut random, mut extra) = (Rng::with_seed(seed), Rng::with_seed(!seed));
        let mut kinds = self.kinds.clone();
        let deal = move || {
            random.shuffle(&mut kinds);
            kinds.iter().map(|&kind| self.single(kind, &mut random)).collect::<Vec<_>>()
        };
        std::iter::repeat_with(deal).flatten().map(move |single| self.pair_up(single, &mut extra))
    }

    fn single(&self, kind: Kind, random: &mut Rng) -> Episode {
        let after = Duration::from_millis(random.u64(200..800));
        let length = SHORT_TTL.mul_f64(0.1 + 2.4 * random.f64());
        let seat = random.u64(..self.seats);
        let (tag, dice) = (TAGS[random.usize(..TAGS.len())], random.u64(..));
        let (offset, delay) = (Duration::ZERO, Duration::from_millis(5 + dice % 300));
        Episode { after, tag, steps: vec![Step { kind, offset, length, delay, seat, dice }] }
    }

    fn pair_up(&self, single: Episode, random: &mut Rng) -> Episode {
        let mut first = single.steps[0];
        let mut partners = self.kinds.clone();
        partners.retain(|&kind| pairing::may_meet(first.kind, kind, self.shape));
        let wanted = random.u8(..100) < self.pairs;
        let Some(kind) = random.choice(partners).filter(|_| wanted) else { return single };
        let mut second = self.single(kind, random).steps[0];

        let both = |test: fn(Kind) -> bool| test(first.kind) && test(second.kind);
        if first.seat == second.seat && (both(Kind::hits_worker) || both(Kind::hits_link)) {
            second.seat = (second.seat + 1) % self.seats;
        }
        // Any later, and the replica might have become the primary.
        if second.kind.hits_replica() || (!first.kind.hits_replica() && random.bool()) {
            std::mem::swap(&mut first, &mut second);
        }
        second.offset = (first.length / 2).min(LONGEST_HEAD_START).mul_f64(random.f64());
        let mut steps = vec![first, second];
        if may_lose_data(&[first.kind, second.kind], self.shape) {
            steps.iter_mut().for_each(|step| step.delay = step.delay.min(MODERATE_DELAY));
        }
        Episode { steps, ..single }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use clap::ValueEnum;

    use super::*;

    fn deal(shape: Shape, pairs: u8, seed: u64, rounds: usize) -> (usize, Vec<Episode>) {
        let mut kinds = Kind::value_variants().to_vec();
        kinds.retain(|kind| kind.suits(shape));
        let round = kinds.len();
        let schedule = Schedule { shape, kinds, seats: 3, pairs };
        (round, schedule.episodes(seed).take(rounds * round).collect())
    }

    #[test]
    fn a_seed_fixes_the_schedule_and_each_round_has_every_kind() {
        let deal = |pairs, seed| deal(Shape::Sentinel, pairs, seed, 5);
        assert_eq!(deal(50, 1), deal(50, 1));
        assert_ne!(deal(50, 1), deal(50, 2));
        for pairs in [0, 50] {
            let (kinds, episodes) = deal(pairs, 1);
            assert_eq!(episodes.iter().any(|episode| episode.steps.len() == 2), pairs > 0);
            for round in episodes.chunks(kinds) {
                let steps = round.iter().flat_map(|episode| &episode.steps);
                assert_eq!(steps.map(|step| step.kind).collect::<BTreeSet<_>>().len(), kinds);
            }
        }
    }

    #[test]
    fn every_pair_is_fair_and_overlaps_in_time() {
        for &shape in Shape::value_variants() {
            for episode in deal(shape, 100, 1, 50).1 {
                let [first, second] = episode.steps[..] else { panic!("{episode:?} is no pair") };
                assert!(pairing::may_meet(first.kind, second.kind, shape));
                assert!(first.offset.is_zero() && second.offset < first.length);
                assert!(!second.kind.hits_replica());
                for same_part in [Kind::hits_worker, Kind::hits_link] {
                    let both = same_part(first.kind) && same_part(second.kind);
                    assert!(!both || first.seat != second.seat);
                }
                let loses = may_lose_data(&[first.kind, second.kind], shape);
                assert!(!loses || first.delay.max(second.delay) <= MODERATE_DELAY);
            }
        }
    }
}

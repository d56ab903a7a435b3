//! How far the workers are from the store: a pure function of the seed.

use std::time::Duration;

use fastrand::Rng;

/// Round trips for `count` links. One is zero, which keeps the grants coming, and one is `longest`,
/// so that no seed misses the hardest case. Half of the others are zero too.
pub(super) fn draw(count: usize, longest: Duration, random: &mut Rng) -> Vec<Duration> {
    let between = || if random.bool() { Duration::ZERO } else { longest.mul_f64(random.f64()) };
    let all = [Duration::ZERO, longest].into_iter().chain(std::iter::repeat_with(between));
    let mut round_trips: Vec<_> = all.take(count).collect();
    random.shuffle(&mut round_trips);
    round_trips
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_fixes_the_round_trips_and_always_has_both_ends() {
        let longest = Duration::from_millis(150);
        let of = |count, seed| draw(count, longest, &mut Rng::with_seed(seed));
        assert_eq!(of(9, 1), of(9, 1));
        assert_ne!(of(9, 1), of(9, 2));
        for (count, seed) in (2..10).zip(0..) {
            let drawn = of(count, seed);
            assert_eq!(drawn.iter().min(), Some(&Duration::ZERO));
            assert_eq!(drawn.iter().max(), Some(&longest));
        }
    }
}

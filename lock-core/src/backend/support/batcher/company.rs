//! How many calls the next batch can hope for. Callers who were just answered tend to call again.

/// After this many lone batches in a row, the next call is expected to come alone too.
const LONE_AFTER: usize = 8;

pub(super) struct Company {
    least_half: usize,
    /// Callers who have been answered, and have not called since.
    returning: usize,
    under_way: usize,
    /// Batches in a row that had one call, with no other under way.
    lone_batches: usize,
}

impl Company {
    pub(super) fn new(least_half: usize) -> Self {
        Self { least_half, returning: 0, under_way: 0, lone_batches: 0 }
    }

    pub(super) fn answered(&mut self, calls: usize) {
        self.returning += calls;
        self.under_way -= calls;
    }

    /// Half of a crowd is enough, so that the store works on one half while the other is answered.
    pub(super) fn expected(&self, most: usize) -> usize {
        let crowd = self.returning + self.under_way;
        let enough = if crowd < 2 * self.least_half { crowd } else { crowd.div_ceil(2) };
        self.returning.min(enough).min(most)
    }

    pub(super) fn is_lone(&self) -> bool {
        self.lone_batches >= LONE_AFTER && self.returning <= 1
    }

    /// A batch of `calls` has left, which had waited for `expected`.
    pub(super) fn sent(&mut self, calls: usize, expected: usize) {
        // Those who did not come may have gone for good.
        self.returning =
            self.returning.saturating_sub(calls) / if calls < expected { 2 } else { 1 };
        let is_lone = calls == 1 && self.under_way == 0;
        self.under_way += calls;
        self.lone_batches = if is_lone { (self.lone_batches + 1).min(LONE_AFTER) } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_answering(calls: usize) -> Company {
        let mut company = Company::new(4);
        company.sent(calls, 0);
        company.answered(calls);
        company
    }

    #[test]
    fn a_crowd_is_expected_in_halves_unless_it_is_small_or_fills_batches() {
        for (crowd, batches) in [(7, [7, 0]), (9, [5, 4]), (64, [32, 32]), (4096, [128, 128])] {
            let mut company = after_answering(crowd);
            let sizes = [(); 2].map(|()| {
                let expected = company.expected(128);
                company.sent(expected, expected);
                expected
            });
            assert_eq!(sizes, batches);
        }
    }

    #[test]
    fn a_crowd_that_stays_away_is_soon_forgotten() {
        let mut company = after_answering(4096);
        let lone_call = |company: &mut Company| {
            company.sent(1, company.expected(128));
            company.answered(1);
            company.is_lone()
        };
        assert!((0..16).any(|_| lone_call(&mut company)));
        assert_eq!(company.expected(128), 1);
        company.sent(1, 1);
        company.sent(1, 0);
        assert!(!company.is_lone());
    }
}

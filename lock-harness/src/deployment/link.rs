//! A proxy with a standing delay, which outlasts every fault.

use std::time::Duration;

use lock_testkit::Proxy;

#[derive(Clone, Copy)]
pub(crate) struct Link<'a> {
    pub(crate) proxy: &'a Proxy,
    /// In each direction.
    pub(super) standing: Duration,
}

impl Link<'_> {
    /// Raises the delay to `delay`. A sum could pass what is promised beside a loss of data.
    pub(crate) fn slow_to(self, delay: Duration) {
        self.proxy.delay(delay.max(self.standing));
    }

    pub(crate) fn heal(self) {
        self.proxy.heal();
        self.proxy.delay(self.standing);
    }
}

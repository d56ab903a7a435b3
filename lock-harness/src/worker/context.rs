//! What a worker's tasks share.

use std::cell::Cell;

use lock_core::{LockError, OnLost};

use crate::history::Event;
use crate::orders::Orders;
use crate::{fenced, journal};

pub(super) struct Context {
    pub(super) orders: Orders,
    pub(super) locks: lock_core::LockManager,
    pub(super) journal: journal::Writer,
    pub(super) store: fenced::Client,
    pub(super) bodies: Cell<u64>,
}

impl Context {
    pub(super) fn on_lost(&self) -> OnLost {
        if self.orders.finish_on_lost { OnLost::Finish } else { OnLost::Cancel }
    }

    pub(super) fn note(&self, result: Result<(), LockError>) {
        match result {
            Ok(())
            | Err(LockError::Busy { .. } | LockError::Backend { .. } | LockError::Lost { .. }) => {}
            Err(error) => self.journal.record(&Event::Surprise(error.to_string())),
        }
    }
}

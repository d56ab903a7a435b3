//! Keeps a thread from exiting before the guards that it dropped are released.
//!
//! A guard dropped at the end of `main` would otherwise race the end of the process, and mostly
//! lose. Waiting when the thread exits blocks no executor.

use std::sync::mpsc::{self, Receiver, Sender};

use crate::time::rules::FLUSH_AT_EXIT;

thread_local! {
    static PENDING: Pending = {
        let (sender, receiver) = mpsc::channel();
        Pending { sender: Some(sender), receiver }
    };
}

/// Nothing is ever sent. The channel closes when the last sender is dropped.
struct Pending {
    sender: Option<Sender<()>>,
    receiver: Receiver<()>,
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.sender = None;
        let _ = self.receiver.recv_timeout(FLUSH_AT_EXIT);
    }
}

/// This thread's exit waits, briefly, until the result is dropped.
pub(super) fn delay_exit() -> Option<Sender<()>> {
    PENDING.try_with(|pending| pending.sender.clone()).ok().flatten()
}

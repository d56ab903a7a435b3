//! The attribute on functions that block.

use std::cell::RefCell;
use std::rc::Rc;

use lock_core::{LockError, LockManager, distributed_lock};
use lock_testkit::MemoryBackend;

struct Ledger {
    locks: LockManager,
    rows: Vec<String>,
}

struct NoteOnDrop(MemoryBackend, Rc<RefCell<Vec<bool>>>);

impl Drop for NoteOnDrop {
    fn drop(&mut self) {
        self.1.borrow_mut().push(self.0.is_locked("k"));
    }
}

impl Ledger {
    #[distributed_lock(key = "row:{row}", manager = self.locks, when = !row.is_empty(), label = row.len())]
    fn append(&mut self, row: &str) -> Result<&mut String, LockError> {
        self.rows.push(row.to_owned());
        Ok(self.rows.last_mut().unwrap())
    }

    #[distributed_lock(key = "k", manager = self.locks, wait = 0, on_error = |_| None)]
    fn numbers(&self, (_, limit): (NoteOnDrop, usize)) -> Option<Vec<u32>> {
        if limit == 0 {
            return Some(Vec::new());
        }
        Some(vec![self.rows.first()?.parse().ok()?; limit])
    }
}

#[test]
fn a_plain_method_borrows_returns_early_and_drops_its_arguments_under_the_lock() {
    let (store, seen) = (MemoryBackend::new(), Rc::default());
    let mut ledger = Ledger { locks: store.manager(), rows: Vec::new() };
    ledger.append("4").unwrap().push('2');
    ledger.append("").unwrap();
    let note = || NoteOnDrop(store.clone(), Rc::clone(&seen));
    assert_eq!(
        [0, 2].map(|limit| ledger.numbers((note(), limit))),
        [Some(vec![]), Some(vec![42, 42])]
    );
    assert_eq!(
        (store.locked_keys(), seen.take()),
        (["row:4", "k", "k"].map(String::from).into(), vec![true; 2])
    );
}

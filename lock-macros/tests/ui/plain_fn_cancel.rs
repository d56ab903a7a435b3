use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "k", on_lost = cancel)]
fn ship() -> Result<(), LockError> {
    Ok(())
}

fn main() {}

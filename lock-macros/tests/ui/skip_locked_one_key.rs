use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "k", skip_locked)]
async fn ship() -> Result<(), LockError> {
    Ok(())
}

fn main() {}

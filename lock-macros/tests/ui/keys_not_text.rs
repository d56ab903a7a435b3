use lock_core::{LockError, distributed_lock};

#[distributed_lock(keys = ids)]
async fn ship(ids: Vec<u64>) -> Result<u64, LockError> {
    Ok(1)
}

fn main() {
    let _ = ship;
}

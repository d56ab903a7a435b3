use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "order:{id}", ttl = "5M")]
async fn ship(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

fn main() {
    let _ = ship;
}

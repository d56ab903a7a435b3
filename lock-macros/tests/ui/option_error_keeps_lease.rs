use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "order:{id}", lease = lease, wiat = 5)]
async fn ship(id: u64) -> Result<u64, LockError> {
    Ok(lease.fence())
}

fn main() {
    let _ = ship;
}

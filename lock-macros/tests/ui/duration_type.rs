use lock_core::{LockError, distributed_lock};

const TTL: f64 = 1.5;

#[distributed_lock(key = "order:{id}", ttl = TTL)]
async fn ship(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

fn main() {
    let _ = ship;
}

use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "order:{id}", tll = 30)]
async fn ship(id: u64) -> Result<u64, LockError> {
    Ok(1)
}

fn main() {
    let _ = ship;
}

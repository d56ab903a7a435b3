use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "k", on_drop = finish)]
async fn ship(order: &str) -> Result<usize, LockError> {
    Ok(order.len())
}

fn main() {}

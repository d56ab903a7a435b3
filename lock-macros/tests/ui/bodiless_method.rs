use lock_core::{LockError, distributed_lock};

trait Shipping {
    #[distributed_lock(key = "order:{id}")]
    async fn ship(id: u64) -> Result<(), LockError>;
}

fn main() {}

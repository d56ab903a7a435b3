use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "k", any = ["a"])]
async fn ship() -> Result<(), LockError> {
    Ok(())
}

fn main() {}

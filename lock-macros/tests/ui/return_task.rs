use lock_core::{LockError, distributed_lock};

#[deny(deprecated)]
#[distributed_lock(key = "k")]
async fn ship() -> Result<std::thread::JoinHandle<()>, LockError> {
    Ok(std::thread::spawn(|| {}))
}

fn main() {}

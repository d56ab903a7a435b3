use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "k")]
fn ship() -> impl Future<Output = Result<(), LockError>> {
    async { Ok(()) }
}

fn main() {}

use lock_core::distributed_lock;

#[distributed_lock(key = "order:{id}")]
async fn ship(id: u64) -> u64 {
    id
}

fn main() {
    let _ = ship;
}

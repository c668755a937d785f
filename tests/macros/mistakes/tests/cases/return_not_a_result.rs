use lockrt::distributed_lock;

#[distributed_lock(key = "job")]
async fn count() -> u64 {
    1
}

#[distributed_lock(key = "job")]
async fn notify() {}

fn main() {}

use lockrt::distributed_lock;

#[distributed_lock(key = "job", ttl = 10, wait = "5")]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

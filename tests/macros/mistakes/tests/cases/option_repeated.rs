use lockrt::distributed_lock;

#[distributed_lock(key = "job", ttl = "10s", ttl = "5s")]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

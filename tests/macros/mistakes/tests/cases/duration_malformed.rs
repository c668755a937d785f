use lockrt::distributed_lock;

#[distributed_lock(key = "job", ttl = "10 parsecs", wait = "always")]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

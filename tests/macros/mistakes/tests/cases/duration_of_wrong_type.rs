use lockrt::distributed_lock;

#[distributed_lock(key = "job", ttl = seconds)]
async fn pay(seconds: u64) -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

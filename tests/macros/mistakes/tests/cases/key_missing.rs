use lockrt::distributed_lock;

#[distributed_lock(ttl = "10s")]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

use lockrt::distributed_lock;

#[distributed_lock(key = "lockrt:fence")]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

use lockrt::distributed_lock;

#[distributed_lock(key = "first")]
#[lockrt::distributed_lock(key = "second")]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

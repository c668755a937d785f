use lockrt::distributed_lock;

#[distributed_lock(key = "job", permits = "5", retries = -1)]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

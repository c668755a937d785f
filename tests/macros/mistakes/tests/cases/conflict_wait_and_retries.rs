use lockrt::distributed_lock;

#[distributed_lock(key = "job", wait = "5s", retries = 3)]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

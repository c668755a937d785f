use lockrt::distributed_lock;

#[distributed_lock(key = "job", retry_delay = "1s")]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

use lockrt::distributed_lock;

#[distributed_lock(key = "job", lease = true)]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

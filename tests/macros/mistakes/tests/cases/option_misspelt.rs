use lockrt::distributed_lock;

#[distributed_lock(key = "job", tll = "10s")]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

#[distributed_lock(kye = "job")]
async fn refund() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

use lockrt::distributed_lock;

#[distributed_lock(key = "job", expire = "10s")]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

use lockrt::distributed_lock;

#[distributed_lock(key = "job", permits = 0)]
async fn none() -> Result<(), lockrt::Error> {
    Ok(())
}

#[distributed_lock(key = "job", permits = 1001, retries = 4294967296)]
async fn many() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

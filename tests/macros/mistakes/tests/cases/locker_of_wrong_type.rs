use lockrt::distributed_lock;

#[distributed_lock(key = "job", locker = url)]
async fn pay(url: &str) -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

use lockrt::distributed_lock;

#[distributed_lock(key = "job", wait)]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

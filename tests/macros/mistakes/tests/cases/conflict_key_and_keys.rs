use lockrt::distributed_lock;

#[distributed_lock(key = "job", keys = ["other"])]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

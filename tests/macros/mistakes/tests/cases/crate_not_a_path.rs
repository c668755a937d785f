use lockrt::distributed_lock;

#[distributed_lock(key = "job", crate = 1)]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

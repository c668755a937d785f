use lockrt::distributed_lock;

#[distributed_lock(key = "")]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

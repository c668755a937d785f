use lockrt::distributed_lock;

#[distributed_lock(keys = [])]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

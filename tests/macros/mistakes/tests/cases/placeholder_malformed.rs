use lockrt::distributed_lock;

#[distributed_lock(key = "order:<>")]
async fn empty() -> Result<(), lockrt::Error> {
    Ok(())
}

#[distributed_lock(key = "order:<ids.get(0)>")]
async fn argument(ids: &[u64]) -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

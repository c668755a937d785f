use lockrt::distributed_lock;

#[distributed_lock(keys = ids)]
async fn pay(ids: &[u64]) -> Result<(), lockrt::Error> {
    Ok(())
}

#[distributed_lock(keys = ["job", id])]
async fn refund(id: u64) -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

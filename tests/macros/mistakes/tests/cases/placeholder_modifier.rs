use lockrt::distributed_lock;

#[distributed_lock(key = "order:<id:sha>")]
async fn pay(id: u64) -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

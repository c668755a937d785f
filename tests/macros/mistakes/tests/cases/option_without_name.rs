use lockrt::distributed_lock;

#[distributed_lock("order:<id>")]
async fn pay(_id: u64) -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

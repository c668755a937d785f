use lockrt::distributed_lock;

#[distributed_lock(key = "job")]
fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

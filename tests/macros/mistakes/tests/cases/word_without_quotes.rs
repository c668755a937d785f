use lockrt::distributed_lock;

#[distributed_lock(key = "job", mode = read)]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

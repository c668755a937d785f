use lockrt::distributed_lock;

#[distributed_lock(key = "job", on_busy = false)]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

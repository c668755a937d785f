use lockrt::distributed_lock;

#[distributed_lock(key = "job", mode = "raed", on_lost = "ignore")]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

use lockrt::distributed_lock;

#[distributed_lock(key = "job", on_error = |error| error.to_string())]
async fn pay() -> Result<(), String> {
    Ok(())
}

fn main() {}

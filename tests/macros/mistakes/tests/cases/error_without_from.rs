use lockrt::distributed_lock;

struct AppError;

#[distributed_lock(key = "job")]
async fn pay() -> Result<(), AppError> {
    Ok(())
}

fn main() {}

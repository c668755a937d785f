use lockrt::distributed_lock;

#[distributed_lock(key = "job", on_error = "convert", locker = "self.locks")]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

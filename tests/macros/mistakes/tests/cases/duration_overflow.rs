use lockrt::distributed_lock;

#[distributed_lock(key = "job", wait = "18446744073709551615s 1000000000ns")]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

use lockrt::distributed_lock;

// Each digest is 32 bytes long.
#[distributed_lock(key = "<a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash><a:hash>")]
async fn pay(a: u8) -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

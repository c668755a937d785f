use lockrt::{distributed_lock, single_flight};

#[distributed_lock(key = "job", ttl = "49ms", max_hold = "0s")]
async fn short() -> Result<(), lockrt::Error> {
    Ok(())
}

#[distributed_lock(key = "job", ttl = "31days", min_hold = "31days")]
async fn long() -> Result<(), lockrt::Error> {
    Ok(())
}

#[single_flight(key = "job", keep = "31days")]
async fn kept() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

use lockrt::{distributed_lock, single_flight};

#[distributed_lock(key = "job", keep = "30s")]
async fn pay() -> Result<(), lockrt::Error> {
    Ok(())
}

#[single_flight(key = "job", permits = 2)]
async fn price() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

//! Two calls pay one order at the same time. One runs, and the other is told that it is busy.

use lockrt::{Locker, distributed_lock};

#[distributed_lock(key = "order:<id>", ttl = "10s")]
async fn pay(id: u64) -> Result<String, lockrt::Error> {
    tokio::time::sleep(std::time::Duration::from_secs(1)).await; // charge the card
    Ok(format!("paid order {id}"))
}

#[tokio::main]
async fn main() -> Result<(), lockrt::Error> {
    let url = std::env::var("LOCKRT_URL").unwrap_or("redis://127.0.0.1:6379".into());
    lockrt::init(Locker::connect(url).await?)?;

    let (first, second) = tokio::join!(pay(42), pay(42));
    println!("{first:?}\n{second:?}");
    Ok(())
}

use lockrt::distributed_lock;

#[distributed_lock(key = "order:<di>", ttl = "soon", lease = lease)]
async fn pay(id: u64) -> Result<(), lockrt::Error> {
    println!("{id} {}", lease.key());
    Ok(())
}

fn main() {}

use lockrt::distributed_lock;

struct Order {
    id: u64,
}

#[distributed_lock(key = "order:<order.di>")]
async fn pay(order: Order) -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

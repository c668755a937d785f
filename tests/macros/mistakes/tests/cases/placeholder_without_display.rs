use lockrt::distributed_lock;

struct Order;

#[distributed_lock(key = "order:<order>")]
async fn pay(order: Order) -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

use lockrt::distributed_lock;

#[distributed_lock(key = "order:<order_di>")]
async fn pay(order_id: u64) -> Result<(), lockrt::Error> {
    println!("{order_id}");
    Ok(())
}

fn main() {}

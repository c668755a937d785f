use lockrt::distributed_lock;

#[distributed_lock(key = "job")]
async fn pay() -> Result<(), lockrt::Error> {
    "paid"
}

fn main() {}

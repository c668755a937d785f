use lockrt::distributed_lock;

static TENANT: u8 = 1;

#[distributed_lock(key = "<TENANT>")]
async fn pay((id, amount): (u64, u64)) -> Result<(), lockrt::Error> {
    println!("{id} {amount}");
    Ok(())
}

#[distributed_lock(key = "<self.id>")]
async fn refund() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

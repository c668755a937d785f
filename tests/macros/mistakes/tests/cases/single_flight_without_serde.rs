use lockrt::single_flight;

struct Price;

#[single_flight(key = "job")]
async fn price() -> Result<Price, lockrt::Error> {
    Ok(Price)
}

fn main() {}

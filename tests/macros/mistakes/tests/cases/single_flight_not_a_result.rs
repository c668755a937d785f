use lockrt::single_flight;

#[single_flight(key = "job")]
async fn price() -> u64 {
    1
}

fn main() {}

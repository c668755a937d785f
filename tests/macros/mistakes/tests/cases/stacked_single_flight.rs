use lockrt::single_flight;

#[single_flight(key = "first")]
#[single_flight(key = "second")]
async fn price() -> Result<(), lockrt::Error> {
    Ok(())
}

fn main() {}

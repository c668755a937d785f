use lockrt::distributed_lock;

macro_rules! ten_times {
    ([] $($key:literal)*) => {
        #[distributed_lock(keys = ["one more" $(, $key)*])]
        async fn pay() -> Result<(), lockrt::Error> {
            Ok(())
        }
    };
    ([x $($more:tt)*] $($k:literal)*) => {
        ten_times!([$($more)*] $($k $k $k $k $k $k $k $k $k $k)*);
    };
}

ten_times!([x x x] "job");

fn main() {}

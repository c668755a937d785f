use lockrt::distributed_lock;

#[distributed_lock(key = "job")]
fn pay<'async_trait>() -> std::pin::Pin<Box<dyn Future<Output = ()> + 'async_trait>> {
    Box::pin(async {})
}

fn main() {}

use lockrt::distributed_lock;

trait Native {
    #[distributed_lock(key = "job")]
    async fn pay(&self);
}

#[async_trait::async_trait]
trait Boxed {
    #[distributed_lock(key = "job")]
    async fn pay(&self);
}

fn main() {}

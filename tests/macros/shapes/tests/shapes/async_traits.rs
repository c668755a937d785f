//! Trait methods, native and under `#[async_trait]`.

use std::rc::Rc;

use async_trait::async_trait;
use lockrt::{Locker, distributed_lock, single_flight};

use crate::support::{Outcome, assert_busy, held, is_taken, locks, while_taken};

struct Shop {
    id: u8,
    locks: Locker,
}

fn shop() -> Shop {
    Shop {
        id: 7,
        locks: Locker::in_memory(),
    }
}

trait Native {
    type Output;

    fn sell(&self, item: u8) -> impl Future<Output = Self::Output> + Send;

    #[distributed_lock(key = "audit:<year>")]
    async fn audit(&self, year: u16) -> Outcome {
        held().await;
        Ok(())
    }
}

impl Native for Shop {
    type Output = Outcome<u8>;

    #[distributed_lock(key = "<self.id>:<item>")]
    async fn sell(&self, item: u8) -> Self::Output {
        held().await;
        Ok(item)
    }
}

#[tokio::test]
async fn native_methods_and_default_bodies() {
    assert_eq!(locks("7:1", shop().sell(1)).await.unwrap(), 1);
    locks("audit:2020", shop().audit(2020)).await.unwrap();
}

struct Path<T>(T);

#[async_trait]
trait Boxed: Send + Sync {
    fn id(&self) -> u8;
    async fn patterns(&mut self, path: Path<u8>, name: &str, count: u8) -> Outcome<u8>;
    async fn unit(&self, runs: &mut u8);
    async fn own_locker(&self) -> Outcome<bool>;
    async fn shared(&self, value: u8) -> Outcome<u8>;

    #[distributed_lock(key = "default:<self.id()>")]
    async fn default_body(&self) -> Outcome<&'static str> {
        held().await;
        Ok("default")
    }
}

#[async_trait]
impl Boxed for Shop {
    fn id(&self) -> u8 {
        self.id
    }

    #[distributed_lock(key = "<self.id>:<item>:<name>:<count>")]
    async fn patterns(
        &mut self,
        Path(mut item): Path<u8>,
        name: &str,
        mut count: u8,
    ) -> Outcome<u8> {
        held().await;
        item += 1;
        count += 1;
        self.id = item + count;
        Ok(self.id)
    }

    #[distributed_lock(key = "unit", on_error = drop)]
    async fn unit(&self, runs: &mut u8) {
        held().await;
        *runs += 1;
    }

    #[distributed_lock(key = "k", locker = self.locks, on_busy = Ok(self.id == 0))]
    async fn own_locker(&self) -> Outcome<bool> {
        Ok(is_taken(&self.locks, "k").await)
    }

    #[single_flight(key = "shared:<self.id>", keep = "1h", locker = self.locks)]
    async fn shared(&self, value: u8) -> Outcome<u8> {
        Ok(value)
    }
}

#[tokio::test]
async fn async_trait_methods_are_locked_while_they_run() -> Outcome {
    let mut shop: Box<dyn Boxed> = Box::new(shop());
    assert_eq!(locks("default:7", shop.default_body()).await?, "default");
    assert_busy(&while_taken("7:1:a:2", shop.patterns(Path(1), "a", 2)).await);
    assert_eq!(locks("7:1:a:2", shop.patterns(Path(1), "a", 2)).await?, 5);

    let mut runs = 0;
    locks("unit", shop.unit(&mut runs)).await;
    while_taken("unit", shop.unit(&mut runs)).await;
    assert_eq!(runs, 1);
    Ok(())
}

#[tokio::test]
async fn options_see_self_under_async_trait() -> Outcome {
    let shop = shop();
    assert!(shop.own_locker().await?);
    let _guard = shop.locks.lock("k").acquire().await?;
    assert!(!shop.own_locker().await?);
    assert_eq!((shop.shared(1).await?, shop.shared(2).await?), (1, 1));
    Ok(())
}

#[async_trait(?Send)]
trait Local {
    async fn keep<T: std::fmt::Display>(shared: Rc<T>) -> Outcome<Rc<T>>;
}

macro_rules! impl_local {
    ($key:literal, $shared:ident, $implementor:ty, $body:block) => {
        #[async_trait(?Send)]
        impl Local for $implementor {
            #[distributed_lock(key = $key)]
            async fn keep<T: std::fmt::Display>($shared: Rc<T>) -> Outcome<Rc<T>> $body
        }
    };
}

impl_local!("k:<shared>", shared, Shop, {
    held().await;
    Ok(shared)
});

#[tokio::test]
async fn a_generic_async_trait_method_that_is_not_send_made_by_a_macro() {
    assert_eq!(*locks("k:1", Shop::keep(Rc::new(1))).await.unwrap(), 1);
}

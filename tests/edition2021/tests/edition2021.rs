//! No crate here is called `lockrt`, so any path that ignores the `crate` option fails to compile.

use std::cell::RefCell;

use locks::{distributed_lock, single_flight, Error, Locker};

struct Shop {
    locker: Locker,
    stock: u8,
}

impl Shop {
    async fn is_taken(&self, key: &str) -> bool {
        matches!(
            self.locker.lock(key).acquire().await,
            Err(Error::Busy { .. })
        )
    }

    // `gen` is a keyword only from edition 2024, which the attribute itself is written in.
    #[distributed_lock(
        keys = ["item:<gen>", "<gen:hash>"],
        mode = "read",
        on_lost = "finish",
        lease = lease,
        on_busy = Ok(None),
        locker = self.locker,
        crate = locks
    )]
    async fn stock(&mut self, gen: u8) -> Result<Option<&mut u8>, Error> {
        assert!(lease.is_held() && self.is_taken("item:1").await);
        Ok(Some(&mut self.stock))
    }
}

#[tokio::test]
async fn a_method_with_a_borrowed_value() -> Result<(), Error> {
    let mut shop = Shop {
        locker: Locker::in_memory(),
        stock: 3,
    };
    assert_eq!(shop.stock(1).await?, Some(&mut 3));
    assert!(!shop.is_taken("item:1").await);
    let _guard = shop.locker.lock("item:1").acquire().await?;
    assert_eq!(shop.stock(1).await?, None);
    Ok(())
}

#[tokio::test]
async fn single_flight_with_the_path_in_a_string() -> Result<(), Error> {
    #[single_flight(key = "k", keep = "1h", crate = "::locks")]
    async fn echo(value: u8) -> Result<u8, Error> {
        Ok(value)
    }
    let locker = Locker::in_memory();
    assert_eq!(locker.scope(echo(1)).await?, 1);
    assert_eq!(locker.scope(echo(2)).await?, 1);
    Ok(())
}

#[tokio::test]
async fn temporaries_of_the_tail_drop_after_locals() -> Result<(), Error> {
    struct Logged<'a>(&'static str, &'a RefCell<Vec<&'static str>>);
    impl Drop for Logged<'_> {
        fn drop(&mut self) {
            self.1.borrow_mut().push(self.0);
        }
    }
    #[distributed_lock(key = "k", crate = locks)]
    async fn work(parameter: Logged<'_>) -> Result<usize, Error> {
        let _local = Logged("local", parameter.1);
        Ok(Logged("temporary", parameter.1).0.len())
    }
    let log = RefCell::default();
    Locker::in_memory()
        .scope(work(Logged("parameter", &log)))
        .await?;
    assert_eq!(log.into_inner(), ["local", "temporary", "parameter"]);
    Ok(())
}

//! Auto traits, size and laziness of the generated future.

use std::cell::Cell;
use std::fmt;
use std::hint::black_box;
use std::rc::Rc;

use lockrt::{Locker, distributed_lock, single_flight};

use crate::support::{Outcome, held, locks};

fn send<F: Future + Send>(future: F) -> F {
    future
}

#[tokio::test]
async fn stays_send_with_parameters_that_are_not_sync_and_key_values_that_are_not_send() {
    struct Counter(Cell<u8>);
    impl Counter {
        fn name(&self) -> Rc<str> {
            self.0.get().to_string().into()
        }

        #[distributed_lock(key = "<self.name()>:<step.get()>", wait = "1s", lease = lease)]
        async fn add(self, step: Cell<u8>) -> Outcome<u8> {
            held().await;
            lease.fence().await?;
            Ok(self.0.get() + step.get())
        }
    }
    let call = send(Counter(Cell::new(1)).add(Cell::new(2)));
    assert_eq!(locks("1:2", call).await.unwrap(), 3);
}

#[tokio::test]
async fn can_be_spawned_with_borrowed_keys() {
    #[single_flight(key = "len:<name>", locker = locker)]
    async fn shared(locker: &Locker, name: &str) -> Outcome<usize> {
        Ok(name.len())
    }
    #[distributed_lock(keys = names.iter().map(|name| format!("n:{name}")), locker = locker)]
    async fn locked(locker: &Locker, names: &[&str]) -> Outcome<usize> {
        shared(locker, names[0]).await
    }
    let task = tokio::spawn(async { locked(&Locker::in_memory(), &["abc"]).await });
    assert_eq!(task.await.unwrap().unwrap(), 3);
}

#[tokio::test]
async fn neither_body_nor_value_needs_to_be_send() {
    #[distributed_lock(key = "k:<shared>")]
    async fn local(shared: Rc<u8>) -> Outcome<Rc<u8>> {
        held().await;
        Ok(shared)
    }
    assert_eq!(*locks("k:1", local(Rc::new(1))).await.unwrap(), 1);
}

#[test]
fn the_body_is_stored_once() {
    const BODY: usize = 16 * 1024;
    async fn large() -> Outcome<u8> {
        let buffer = black_box([0; BODY]);
        tokio::task::yield_now().await;
        Ok(black_box(&buffer)[0])
    }
    #[distributed_lock(key = "k:<id>", wait = "1s", lease = lease)]
    async fn locked(id: u64) -> Outcome<u8> {
        #![allow(clippy::large_futures)]
        assert!(lease.is_held());
        large().await
    }
    #[single_flight(key = "k:<id>")]
    async fn shared(id: u64) -> Outcome<u8> {
        #![allow(clippy::large_futures)]
        large().await
    }
    let (locked, shared) = (size_of_val(&locked(1)), size_of_val(&shared(1)));
    println!("{locked} and {shared} bytes");
    assert!((BODY..BODY + 1024).contains(&locked));
    assert!(shared < 1024, "a shared call keeps its body on the heap");
}

#[tokio::test]
async fn the_key_is_rendered_once_and_not_before_the_first_poll() {
    struct Counted(Cell<u8>);
    impl fmt::Display for Counted {
        fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            self.0.set(self.0.get() + 1);
            formatter.write_str("k")
        }
    }
    #[distributed_lock(key = "<name>")]
    async fn job(name: &Counted) -> Outcome {
        held().await;
        Ok(())
    }
    let renders = Counted(Cell::new(0));
    let call = job(&renders);
    assert_eq!(renders.0.get(), 0);
    locks("k", call).await.unwrap();
    assert_eq!(renders.0.get(), 1);
}

//! Receivers, patterns, generics and the other parts of a signature.

use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;

use lockrt::distributed_lock;

use crate::support::{Outcome, held, locks};

struct Account {
    id: u32,
    balance: u32,
}

const ACCOUNT: Account = Account { id: 7, balance: 10 };

impl Account {
    #[distributed_lock(key = "acct:<id>")]
    async fn open(id: u32) -> Outcome<Self> {
        held().await;
        Ok(Self { id, balance: 0 })
    }

    #[distributed_lock(key = "acct:<self.id>")]
    async fn by_reference(&self) -> Outcome<u32> {
        held().await;
        assert_eq!(self.id, 7, "`self` inside a macro");
        Ok(self.balance)
    }

    #[distributed_lock(key = "acct:<self.id>")]
    async fn by_mutable_reference(&mut self) -> Outcome<&mut u32> {
        held().await;
        Ok(&mut self.balance)
    }

    #[distributed_lock(key = "acct:<self.id>")]
    async fn by_value(self) -> Outcome<Self> {
        held().await;
        Ok(self)
    }

    #[distributed_lock(key = "acct:<self.id>")]
    async fn by_mutable_value(mut self) -> Outcome<u32> {
        held().await;
        self.id += 1;
        Ok(self.id)
    }

    #[distributed_lock(key = "acct:<self.id>")]
    async fn by_arc(self: Arc<Self>) -> Outcome<usize> {
        held().await;
        Ok(Arc::strong_count(&self))
    }

    #[distributed_lock(key = "acct:<self.id>")]
    async fn by_pin(mut self: Pin<&mut Self>) -> Outcome {
        held().await;
        self.balance = 0;
        Ok(())
    }

    #[distributed_lock(key = "acct:<self.id>")]
    async fn richer<'a>(mut self: &'a Self, other: &'a Self) -> Outcome<&'a Self> {
        held().await;
        if other.balance > self.balance {
            self = other;
        }
        Ok(self)
    }
}

#[tokio::test]
async fn every_receiver() -> Outcome {
    let mut account = ACCOUNT;
    assert_eq!(locks("acct:3", Account::open(3)).await?.id, 3);
    *locks("acct:7", account.by_mutable_reference()).await? += 1;
    assert_eq!(locks("acct:7", account.by_reference()).await?, 11);
    assert_eq!(locks("acct:7", ACCOUNT.richer(&account)).await?.balance, 11);
    locks("acct:7", Pin::new(&mut account).by_pin()).await?;
    assert_eq!(locks("acct:7", account.by_value()).await?.balance, 0);
    assert_eq!(locks("acct:7", ACCOUNT.by_mutable_value()).await?, 8);
    assert_eq!(locks("acct:7", Arc::new(ACCOUNT).by_arc()).await?, 1);
    Ok(())
}

#[tokio::test]
async fn struct_and_tuple_patterns() {
    struct Json<T>(T);

    #[distributed_lock(key = "<id>:<n>:<left>")]
    async fn add(
        Json(Account { id, mut balance }): Json<Account>,
        Account { id: n, .. }: Account,
        (left, _): (u32, u32),
    ) -> Outcome<u32> {
        held().await;
        balance += left;
        Ok(balance)
    }
    assert_eq!(
        locks("7:7:1", add(Json(ACCOUNT), ACCOUNT, (1, 2)))
            .await
            .unwrap(),
        11
    );
}

#[tokio::test]
async fn reference_slice_and_at_patterns() {
    #[distributed_lock(key = "<copied>:<first>:<rest.len()>:<whole.1>:<part>:<either>")]
    async fn sum(
        &copied: &u64,
        [first, rest @ ..]: [u8; 3],
        whole @ (part, _): (u8, u8),
        (Ok(either) | Err(either)): Result<u8, u8>,
    ) -> Outcome<u8> {
        held().await;
        Ok(first + rest[1] + whole.0)
    }
    assert_eq!(
        locks("9:1:2:5:4:6", sum(&9, [1, 2, 3], (4, 5), Err(6)))
            .await
            .unwrap(),
        8
    );
}

#[tokio::test]
async fn ref_patterns() {
    #[distributed_lock(key = "<shared>:<unique>")]
    async fn join((ref shared, ref mut unique): (String, String)) -> Outcome<String> {
        held().await;
        unique.push_str(shared);
        Ok(unique.clone())
    }
    assert_eq!(
        locks("a:b", join(("a".into(), "b".into()))).await.unwrap(),
        "ba"
    );
}

#[tokio::test]
async fn a_pattern_made_by_a_macro() {
    macro_rules! first {
        ($name:ident) => {
            ($name, _)
        };
    }
    #[distributed_lock(key = "n:<number>")]
    async fn get(first!(number): (u8, u8)) -> Outcome<u8> {
        held().await;
        Ok(number)
    }
    assert_eq!(locks("n:1", get((1, 2))).await.unwrap(), 1);
}

#[tokio::test]
async fn parameters_under_cfg() {
    #[distributed_lock(key = "n:<id>")]
    async fn get(
        #[cfg(not(test))] mut id: String,
        #[cfg(test)] id: u8,
        #[cfg(not(test))] absent: Missing,
    ) -> Outcome<u8> {
        held().await;
        Ok(id)
    }
    assert_eq!(locks("n:1", get(1)).await.unwrap(), 1);
}

#[tokio::test]
async fn generics() {
    #[distributed_lock(key = "<name>:<suffix>")]
    async fn pick<'a, Name, T, const N: usize>(
        name: &Name,
        suffix: impl Display,
        items: &'a [T; N],
    ) -> Outcome<&'a T>
    where
        Name: Display + ?Sized,
    {
        held().await;
        Ok(&items[N - 1])
    }
    assert_eq!(*locks("a:b", pick("a", 'b', &[1, 2])).await.unwrap(), 2);
}

#[tokio::test]
async fn the_key_is_rendered_before_the_body_changes_or_moves_its_values() {
    #[distributed_lock(key = "user:<name>")]
    async fn shout(mut name: String) -> Outcome<String> {
        name.push('!');
        held().await;
        Ok(name)
    }
    assert_eq!(
        locks("user:ann", shout("ann".into())).await.unwrap(),
        "ann!"
    );
}

#[tokio::test]
async fn qualifiers_docs_and_inner_attributes_stay() {
    mod inner {
        /// # Safety
        /// `number` must point to a `u8`.
        #[lockrt::distributed_lock(key = "raw")]
        #[inline]
        pub(super) async unsafe fn read(number: *const u8) -> super::Outcome<u8> {
            #![allow(non_snake_case)]
            let Number = unsafe { *number };
            super::held().await;
            Ok(Number)
        }
    }
    let number = 5;
    assert_eq!(
        locks("raw", unsafe { inner::read(&raw const number) })
            .await
            .unwrap(),
        5
    );
}

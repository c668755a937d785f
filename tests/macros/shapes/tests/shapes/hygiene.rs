//! Generated names and the user's names never meet.

use lockrt::{Locker, distributed_lock};

use crate::support::{Outcome, held, locks};

#[tokio::test]
async fn parameters_named_like_generated_variables() {
    #[distributed_lock(key = "<key>:<__lockrt_keys>", lease = lease)]
    async fn sum(
        key: u8,
        guard: u8,
        __lockrt_keys: u8,
        __lockrt_entered: u8,
        __lockrt_lease: u8,
    ) -> Outcome<u8> {
        #![allow(clippy::used_underscore_binding)]
        held().await;
        assert!(lease.is_held());
        Ok(key + guard + __lockrt_keys + __lockrt_entered + __lockrt_lease)
    }
    assert_eq!(locks("1:3", sum(1, 2, 3, 4, 5)).await.unwrap(), 15);
}

#[no_implicit_prelude]
#[allow(dead_code, non_camel_case_types, unused_macros)]
mod hostile {
    mod core {}
    mod std {}
    mod lockrt {}
    struct Ok;
    struct Err;
    struct Some;
    struct None;
    struct Result;
    struct Option;
    struct Duration;
    struct u32;
    struct keys;
    struct error;
    struct value;
    macro_rules! format {
        () => {};
    }

    /// Its by-value methods would win over any that the expansion called on a reference.
    trait Greedy: ::core::marker::Sized {
        fn write(self) {}
        fn run(self) {}
        fn ttl(self) {}
        fn into(self) {}
    }
    impl<T> Greedy for T {}

    #[::lockrt::distributed_lock(
        keys = ["k:<id>", "<id:hash>"],
        ttl = "10s",
        retries = 1 + 1,
        on_lost = "finish",
        lease = lease,
        on_busy = ::core::result::Result::Ok(false)
    )]
    pub async fn locked(id: u8) -> super::Outcome<bool> {
        super::held().await;
        ::core::result::Result::Ok(lease.is_held())
    }

    #[::lockrt::single_flight(key = "k:<id>", keep = "1s")]
    pub async fn shared(id: u8) -> super::Outcome<u8> {
        ::core::result::Result::Ok(id)
    }
}

#[tokio::test]
async fn no_prelude_and_shadowed_standard_names() {
    assert!(locks("k:1", hostile::locked(1)).await.unwrap());
    assert_eq!(
        Locker::in_memory().scope(hostile::shared(1)).await.unwrap(),
        1
    );
}

#[tokio::test]
async fn items_in_the_body_do_not_reach_the_signature_or_the_options() {
    const TTL: std::time::Duration = std::time::Duration::from_secs(10);

    #[distributed_lock(key = "k", ttl = TTL)]
    async fn job() -> Outcome<u8> {
        use std::primitive::u8 as Outcome;
        const TTL: Outcome = 3;
        held().await;
        Ok(TTL)
    }
    assert_eq!(locks("k", job()).await.unwrap(), 3);
}

#[tokio::test]
async fn a_function_made_of_macro_fragments() {
    macro_rules! locked {
        ($key:literal, $ttl:expr, $lease:ident, $name:ident($parameter:pat) -> $output:ty $body:block) => {
            #[distributed_lock(key = $key, ttl = $ttl, lease = $lease)]
            async fn $name($parameter: u8) -> $output $body
        };
    }
    locked!("k:<id>", "10s", lease, job(id) -> Outcome<impl Into<u8>> {
        held().await;
        assert!(lease.is_held());
        Ok(id)
    });
    assert_eq!(locks("k:1", job(1)).await.unwrap().into(), 1);
}

#[tokio::test]
async fn a_template_from_outside_the_macro_finds_parameters_declared_inside() {
    struct Tenant(u8);
    macro_rules! method {
        ($(#[$attribute:meta])*) => {
            impl Tenant {
                $(#[$attribute])*
                async fn job(&self, id: u8) -> Outcome {
                    held().await;
                    Ok(())
                }
            }
        };
    }
    method!(#[distributed_lock(key = "<self.0>:<id>")]);
    locks("1:2", Tenant(1).job(2)).await.unwrap();
}

#[tokio::test]
async fn a_runtime_that_is_exported_again() {
    mod facade {
        pub use lockrt as locks;
    }
    #[facade::locks::distributed_lock(key = "k", crate = facade::locks)]
    async fn job() -> Outcome {
        held().await;
        Ok(())
    }
    locks("k", job()).await.unwrap();
}

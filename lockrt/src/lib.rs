//! Run a function in one place at a time, across every replica of a service.
//!
//! ```
//! use lockrt::{Locker, distributed_lock};
//!
//! #[distributed_lock(key = "order:<id>", ttl = "10s")]
//! async fn pay(id: u64) -> Result<String, lockrt::Error> {
//!     Ok(format!("paid order {id}"))
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), lockrt::Error> {
//! // In a service: Locker::connect("redis://127.0.0.1:6379").await?
//! lockrt::init(Locker::in_memory())?;
//! assert_eq!(pay(42).await?, "paid order 42");
//! # Ok(()) }
//! ```
//!
//! The lock is taken in Redis before the body starts, renewed while it runs, and released on every
//! way out. If it is lost, the body is dropped before anyone else can enter.
//!
//! - [`distributed_lock`] locks a function. [`Locker::lock`] does the same for a block, or gives a
//!   [`Guard`].
//! - [`Locker`] is the connection, made once and given to [`init`]. [`Locker::in_memory`] and
//!   [`Locker::scope`] are for tests.
//! - [`Error`] tells a busy lock from a lost one and from an outage.
//!
//! No lease can stop a frozen process, or take back work that a database already has. Where that
//! matters, let the store check [`Lease::fence`].
//!
//! # Features
//!
//! None is on by default.
//!
//! | feature | adds |
//! | --- | --- |
//! | `single-flight` | `#[single_flight]`: equal concurrent calls share one result |
//! | `tls` | `rediss://`, through rustls |
//! | `sentinel` | `redis+sentinel://` |
//! | `cluster` | `redis+cluster://` |
//! | `axum` | `IntoResponse` for [`Error`] |
//! | `metrics` | wait and hold times and counts of failures, through the `metrics` crate |
//! | `cli` | the `lockctl` program |

mod api;
mod backend;
mod engine;
mod error;
pub mod inspect;
mod machine;
mod op;
#[cfg(test)]
mod seeds;
#[cfg(test)]
mod simulation;
mod telemetry;
mod time;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use lockmacro::distributed_lock;
#[cfg(feature = "single-flight")]
pub use lockmacro::single_flight;

pub use self::api::ambient::init;
pub use self::api::builder::{Builder, Credentials};
#[cfg(feature = "single-flight")]
pub use self::api::flight::Flight;
pub use self::api::guard::Guard;
pub use self::api::lease::Lease;
pub use self::api::locker::Locker;
pub use self::api::request::{LockRequest, Mode, OnLost};
pub use self::error::Error;

//! Real Redis servers on loopback, and the means to break them.
//!
//! - [`Server`] is one server process. [`Replicated`], [`Sentinel`], [`Cluster`] and [`Quorum`]
//!   are deployments of several.
//! - [`Relay`] is a network link that can be slowed, frozen and cut.
//! - [`Process`] is a child process that can be killed and paused.
//!
//! Every process ends when its handle is dropped, or else when the program that started it ends,
//! so a handle may live in a `static`. This package knows nothing of lockrt but its URL forms.

pub mod install;
mod last_will;
mod port;
mod process;
mod relay;
mod server;
mod topology;
mod wait;

pub use port::Port;
pub use process::Process;
pub use redis::{FromRedisValue, Value};
pub use relay::{Direction, Peer, Relay, Trap};
pub use server::Server;
pub use topology::{Cluster, Links, Migration, Node, Quorum, Replicated, Sentinel};
pub use wait::{PATIENCE, wait_for, wait_until, wait_until_async};

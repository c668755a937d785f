//! lockrt's behaviour, tested through its public API against real servers.
//!
//! A test may check that something does not happen early, but never that it happens fast. To show
//! that a lock was freed rather than left to expire, it takes a lease that outlasts the test.

#[macro_use]
mod support;

mod conformance;
mod in_memory;
mod server;
mod setup;

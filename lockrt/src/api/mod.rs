//! What users and generated code hold. It checks requests and awaits the machine's decisions.

pub(crate) mod ambient;
#[cfg(feature = "axum")]
mod axum;
pub(crate) mod builder;
#[cfg(feature = "single-flight")]
pub(crate) mod flight;
pub(crate) mod guard;
pub(crate) mod lease;
pub(crate) mod limits;
pub(crate) mod locker;
pub(crate) mod request;
pub(crate) mod run;
pub(crate) mod template;

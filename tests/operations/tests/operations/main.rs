//! What operators see of lockrt. The tests of `lockctl` are in `lockrt/tests`.

mod format;
mod logs;
mod metrics;
mod responses;
mod stage;

//! Each test calls a function of one shape, and checks that its body ran under the right key.

mod async_traits;
mod drop_order;
mod futures;
mod hygiene;
mod instrument;
mod lints;
mod options;
mod parameters;
mod returns;
mod single_flight;
mod support;
mod templates;
mod web;

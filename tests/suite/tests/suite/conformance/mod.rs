//! The rules that hold on every back end. Each test runs on all of them at once.

mod exclusion;
mod fencing;
mod limits;
mod loss;
mod min_hold;
mod other_clients;
mod permits;
mod processes;
mod readers;
mod reentry;
mod release;
mod renewal;
mod several_keys;
mod shutdown;
mod single_flight;
mod waiting;

use crate::support::backend::Trait::{Permits, Queue, RealTime, Redis};
use crate::support::backend::{everywhere, wherever};
use crate::support::*;

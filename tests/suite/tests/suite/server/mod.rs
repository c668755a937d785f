//! Faults of one server and of the network in front of it.

mod leaks;
mod lost_messages;
mod outages;
mod traffic;
mod wake_ups;

use testbed::{Direction, Peer, Trap};

use crate::support::*;

//! The relay's settings, and what they mean for each connection.

use std::collections::HashMap;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{Direction, Peer, Trap};

/// Indices of the two lanes of a connection.
pub(super) const REQUESTS: usize = 0;
pub(super) const REPLIES: usize = 1;
/// How far into a connection its kind of client is looked for.
const GREETING_BYTES: usize = 512;

#[derive(Debug, Default)]
pub(super) struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    /// Blocks while the lane is frozen, then tells whether the connection is still open.
    pub(super) fn await_passage(&self, id: u64, lane: usize) -> bool {
        let state = self
            .changed
            .wait_while(self.lock(), |state| state.holds_back(id, lane));
        state
            .unwrap_or_else(PoisonError::into_inner)
            .links
            .contains_key(&id)
    }
}

#[derive(Debug, Default)]
pub(super) struct State {
    lanes: [Lane; 2],
    next_id: u64,
    pub(super) links: HashMap<u64, Link>,
    pub(super) frozen_peers: Vec<Peer>,
    pub(super) trap: Option<(String, Trap)>,
    pub(super) round_trips: u64,
    pub(super) record: Option<Vec<String>>,
}

#[derive(Debug, Default)]
pub(super) struct Lane {
    pub(super) delay: Duration,
    pub(super) frozen: bool,
}

/// One relayed connection. Dropping it closes both sides.
#[derive(Debug)]
pub(super) struct Link {
    sockets: [Arc<TcpStream>; 2],
    greeting: String,
    awaits_reply: bool,
    sprung: Option<Trap>,
}

impl State {
    pub(super) fn lanes(&mut self, direction: Direction) -> impl Iterator<Item = &mut Lane> {
        let range = match direction {
            Direction::Requests => REQUESTS..=REQUESTS,
            Direction::Replies => REPLIES..=REPLIES,
            Direction::Both => REQUESTS..=REPLIES,
        };
        self.lanes[range].iter_mut()
    }

    pub(super) fn thaw(&mut self) {
        self.lanes(Direction::Both)
            .for_each(|lane| lane.frozen = false);
        self.frozen_peers.clear();
        self.trap = None;
        self.links.values_mut().for_each(|link| link.sprung = None);
    }

    pub(super) fn add(&mut self, sockets: [Arc<TcpStream>; 2]) -> u64 {
        self.next_id += 1;
        let link = Link {
            sockets,
            greeting: String::new(),
            awaits_reply: false,
            sprung: None,
        };
        self.links.insert(self.next_id, link);
        self.next_id
    }

    /// Notes bytes that have arrived, and gives their delay, or `None` to cut the connection.
    pub(super) fn admit(&mut self, id: u64, lane: usize, bytes: &[u8]) -> Option<Duration> {
        let link = self.links.get_mut(&id)?;
        if lane == REQUESTS {
            let text = || String::from_utf8_lossy(bytes);
            self.round_trips += u64::from(!link.awaits_reply);
            if link.greeting.len() < GREETING_BYTES {
                link.greeting.extend(text().chars().take(GREETING_BYTES));
            }
            if let Some(record) = &mut self.record {
                record.push(text().into_owned());
            }
            if let Some((_, trap)) = self
                .trap
                .take_if(|(bait, _)| text().contains(bait.as_str()))
            {
                link.sprung = Some(trap);
            }
        }
        link.awaits_reply = lane == REQUESTS;
        let fatal = [Trap::LoseRequest, Trap::LoseReply][lane];
        (link.sprung != Some(fatal)).then_some(self.lanes[lane].delay)
    }

    fn holds_back(&self, id: u64, lane: usize) -> bool {
        self.links.get(&id).is_some_and(|link| {
            self.lanes[lane].frozen
                || link.sprung == Some([Trap::HoldRequest, Trap::HoldReply][lane])
                || self.frozen_peers.iter().any(|&peer| link.comes_from(peer))
        })
    }
}

impl Link {
    fn comes_from(&self, peer: Peer) -> bool {
        self.greeting.contains(match peer {
            Peer::Replica => "REPLCONF",
            Peer::Sentinel => "sentinel-",
            Peer::Subscriber => "SUBSCRIBE",
        })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        for socket in &self.sockets {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

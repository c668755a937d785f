//! A TCP relay that plays the network between clients and one loopback server.

mod link;
mod state;

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;

use self::state::Shared;
use crate::{Port, port, wait_for};

/// Which way bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the client to the server.
    Requests,
    /// From the server to the client.
    Replies,
    /// Both ways.
    Both,
}

/// A kind of client, recognised by how its connection opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// A replica's replication link.
    Replica,
    /// A sentinel's monitoring links.
    Sentinel,
    /// A connection that subscribes to a channel.
    Subscriber,
}

/// What happens to the connection that springs a trap. Other connections are not affected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap {
    /// The request, and all behind it, waits for [`Relay::heal`].
    HoldRequest,
    /// The server gets the request, and its reply waits for [`Relay::heal`].
    HoldReply,
    /// The connection is cut, and the server never gets the request.
    LoseRequest,
    /// The server gets the request, and the connection is cut in place of the reply.
    LoseReply,
}

/// A relay on its own threads. Its settings apply to open connections as well as later ones.
///
/// While the server is down the relay accepts connections and closes them at once.
#[derive(Debug)]
pub struct Relay {
    port: Port,
    target: u16,
    shared: Arc<Shared>,
    listener: Mutex<Option<Listener>>,
}

impl Relay {
    /// Starts a relay to the loopback port `target`.
    pub fn start(target: u16) -> Result<Self> {
        let relay = Self {
            port: Port::reserve()?,
            target,
            shared: Arc::default(),
            listener: Mutex::new(None),
        };
        relay.heal()?;
        Ok(relay)
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        port::address(self.port())
    }

    /// `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        port::url(self.port())
    }

    /// Adds `delay` to every byte's journey, without limiting throughput. With
    /// [`Direction::Both`] a round trip grows by twice as much.
    pub fn delay(&self, direction: Direction, delay: Duration) {
        self.shared
            .update(|state| state.lanes(direction).for_each(|lane| lane.delay = delay));
    }

    /// Holds bytes back until [`Relay::heal`]. Connections stay open.
    pub fn freeze(&self, direction: Direction) {
        self.shared
            .update(|state| state.lanes(direction).for_each(|lane| lane.frozen = true));
    }

    /// Freezes, both ways, only the connections of one kind of client.
    pub fn freeze_peer(&self, peer: Peer) {
        self.shared.update(|state| state.frozen_peers.push(peer));
    }

    /// Sets a trap for the next request that contains `text`. It springs once.
    pub fn trap(&self, text: &str, trap: Trap) {
        self.shared
            .update(|state| state.trap = Some((text.to_owned(), trap)));
    }

    /// Whether a trap is set and has not sprung yet.
    pub fn trap_is_set(&self) -> bool {
        self.shared.lock().trap.is_some()
    }

    /// Closes every open connection and discards the bytes under way. New connections work.
    pub fn cut(&self) {
        self.shared.update(|state| state.links.clear());
    }

    /// Cuts every connection, and refuses new ones until [`Relay::heal`].
    pub fn refuse(&self) {
        *self.listener.lock().unwrap_or_else(PoisonError::into_inner) = None;
        self.cut();
    }

    /// Ends freezes, traps and refusal, and delivers what was held back. Delays stay.
    pub fn heal(&self) -> Result<()> {
        self.shared.update(state::State::thaw);
        let mut listener = self.listener.lock().unwrap_or_else(PoisonError::into_inner);
        if listener.is_none() {
            *listener = Some(Listener::open(
                self.port(),
                self.target,
                self.shared.clone(),
            )?);
        }
        Ok(())
    }

    /// How often so far a client has sent something first, or after hearing from the server.
    pub fn round_trips(&self) -> u64 {
        self.shared.lock().round_trips
    }

    /// The number of open connections.
    pub fn connections(&self) -> usize {
        self.shared.lock().links.len()
    }

    /// Starts a new record of requests.
    pub fn record(&self) {
        self.shared.lock().record = Some(Vec::new());
    }

    /// What clients have sent since [`Relay::record`], one entry for each read from a socket.
    pub fn recorded(&self) -> Vec<String> {
        self.shared.lock().record.clone().unwrap_or_default()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.refuse();
    }
}

/// The accepting thread. Dropping it closes the port.
#[derive(Debug)]
struct Listener {
    port: u16,
    closing: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Listener {
    fn open(port: u16, target: u16, shared: Arc<Shared>) -> Result<Self> {
        // A child that another thread is just starting can hold the previous socket for a moment.
        let socket = wait_for("the relay's port is free", || {
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()
        })?;
        let closing = Arc::new(AtomicBool::new(false));
        let closed = closing.clone();
        let thread = thread::spawn(move || {
            for client in socket
                .incoming()
                .take_while(|_| !closed.load(Ordering::SeqCst))
                .flatten()
            {
                // On failure the client is dropped, which is how it learns that the server is down.
                let _ = link::open(client, target, &shared);
            }
        });
        Ok(Self {
            port,
            closing,
            thread: Some(thread),
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.closing.store(true, Ordering::SeqCst);
        // Only a connection wakes a thread that is blocked in `accept`.
        if TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).is_ok() {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}

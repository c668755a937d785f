//! Where one process's callers of a key leave the latest result for each other, so that only the
//! first of them has to fetch it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use super::record::Record;
use super::shelf::Found;
use crate::Error;
use crate::engine::locked;

#[derive(Default)]
pub(in crate::api) struct Flights(Mutex<HashMap<Arc<str>, Lobby>>);

/// Exists only while it has a visitor.
#[derive(Default)]
struct Lobby {
    visitors: usize,
    arrivals: u64,
    /// A result, and how many visitors had arrived when it was still known to be the latest.
    latest: Option<(Record, u64)>,
    look: Arc<LastLook>,
}

/// What the last look on arrival found, and how many visitors had arrived when it began.
type LastLook = tokio::sync::Mutex<Option<(Result<Found, Error>, u64)>>;

pub(super) struct Visit<'a> {
    flights: &'a Flights,
    key: Arc<str>,
    arrival: u64,
    look: Arc<LastLook>,
}

impl Flights {
    pub(super) fn visit(&self, key: Arc<str>) -> Visit<'_> {
        let mut lobbies = self.lobbies();
        let lobby = lobbies.entry(key.clone()).or_default();
        lobby.visitors += 1;
        lobby.arrivals += 1;
        Visit {
            flights: self,
            key,
            arrival: lobby.arrivals,
            look: lobby.look.clone(),
        }
    }

    fn lobbies(&self) -> MutexGuard<'_, HashMap<Arc<str>, Lobby>> {
        locked(&self.0)
    }
}

impl Visit<'_> {
    /// What is stored, as of some moment of this visit. Visitors share a `fetch`, because a large
    /// result that is sent once for each of them can exhaust the server's memory.
    pub(super) async fn look(
        &self,
        fetch: impl Future<Output = Result<Found, Error>>,
    ) -> Result<Found, Error> {
        let mut last = self.look.lock().await;
        if let Some((found, _)) = last
            .as_ref()
            .filter(|(_, arrivals)| *arrivals >= self.arrival)
        {
            return found.clone();
        }
        let arrivals = self.arrivals();
        last.insert((fetch.await, arrivals)).0.clone()
    }

    /// Read this before finding out what the latest result is, and give it to [`leave_behind`].
    ///
    /// [`leave_behind`]: Self::leave_behind
    pub(super) fn arrivals(&self) -> u64 {
        self.flights
            .lobbies()
            .get(&self.key)
            .map_or(0, |lobby| lobby.arrivals)
    }

    pub(super) fn leave_behind(&self, record: Record, arrivals: u64) {
        if let Some(lobby) = self.flights.lobbies().get_mut(&self.key) {
            lobby.latest = Some((record, arrivals));
        }
    }

    /// A result that was the latest at some moment of this visit.
    pub(super) fn latest(&self) -> Option<Record> {
        let (record, arrivals) = self.flights.lobbies().get(&self.key)?.latest.clone()?;
        (arrivals >= self.arrival).then_some(record)
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let mut lobbies = self.flights.lobbies();
        let Some(lobby) = lobbies.get_mut(&self.key) else {
            return;
        };
        lobby.visitors -= 1;
        if lobby.visitors == 0 {
            lobbies.remove(&self.key);
        }
    }
}

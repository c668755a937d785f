//! One key's local queue: who is served, who is refused, and when the store is asked.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{CallId, Machine, SeatId, Store, Terms, Timer};
use crate::op::{Failure, Kind};
use crate::time::{NEVER, Nanos};

pub(super) type KeyId = usize;

/// How many permits of one key are asked for at a time.
const MAX_ASKS: usize = 16;
const SPARE_QUEUES: usize = 512;
const SPARE_QUEUE_LEN: usize = 4;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Name {
    pub(super) key: Arc<str>,
    /// Zero for the lock itself, or the serial of the hold inside which siblings compete for it.
    pub(super) scope: u64,
}

impl Name {
    pub(super) fn new(key: Arc<str>) -> Self {
        Self { key, scope: 0 }
    }

    pub(super) fn is_nested(&self) -> bool {
        self.scope != 0
    }
}

/// Exists only while it has a waiter or a seat.
pub(super) struct Key {
    pub(super) name: Name,
    queue: VecDeque<Waiter>,
    impatient: usize,
    pub(super) seats: SmallVec<[SeatId; 2]>,
    /// The store's last answer was a refusal, and callers have been waiting ever since.
    pub(super) taken: bool,
    /// Refusals in a row.
    pub(super) refusals: u32,
    /// Who had the key at the last refusal.
    pub(super) rival: u64,
    /// Why the last operation on this key failed, if it did.
    pub(super) failure: Option<Failure>,
}

#[derive(Clone, Copy)]
pub(super) struct Waiter {
    call: CallId,
    part: usize,
    patient: bool,
}

impl Key {
    pub(super) fn has_patient_waiter(&self) -> bool {
        self.queue.len() > self.impatient
    }

    pub(super) fn has_patient_head(&self) -> bool {
        self.queue.front().is_some_and(|waiter| waiter.patient)
    }

    fn remove(&mut self, position: usize) {
        if self
            .queue
            .remove(position)
            .is_some_and(|waiter| !waiter.patient)
        {
            self.impatient -= 1;
        }
    }
}

impl Machine {
    pub(super) fn enqueue(
        &mut self,
        name: Name,
        call: CallId,
        part: usize,
        patient: bool,
    ) -> Result<KeyId, String> {
        let kind = self.calls[call].terms_for(&name).kind;
        let id = *self.names.entry(name).or_insert_with_key(|name| {
            self.keys.insert(Key {
                name: name.clone(),
                queue: VecDeque::new(),
                impatient: 0,
                seats: SmallVec::new(),
                taken: false,
                refusals: 0,
                rival: 0,
                failure: None,
            })
        });
        let occupant = self.occupants(id, false).next();
        let in_use = occupant.or_else(|| Some(self.head_terms(id)?.kind));
        if let Some(theirs) = in_use.filter(|theirs| theirs.permits() != kind.permits()) {
            return Err(kind.disagreement(theirs.permits()));
        }
        let key = &mut self.keys[id];
        if key.queue.capacity() == 0 {
            key.queue = self.spare_queues.pop().unwrap_or_default();
        }
        key.queue.push_back(Waiter {
            call,
            part,
            patient,
        });
        key.impatient += usize::from(!patient);
        self.unsettled.push(id);
        Ok(id)
    }

    pub(super) fn dequeue(&mut self, id: KeyId, call: CallId) {
        let key = &mut self.keys[id];
        if let Some(position) = key.queue.iter().position(|waiter| waiter.call == call) {
            key.remove(position);
        }
        self.unsettled.push(id);
    }

    pub(super) fn make_impatient(&mut self, id: KeyId, call: CallId) {
        let key = &mut self.keys[id];
        if let Some(waiter) = key.queue.iter_mut().find(|waiter| waiter.call == call) {
            key.impatient += usize::from(std::mem::replace(&mut waiter.patient, false));
        }
        self.unsettled.push(id);
    }

    /// Refuses the impatient waiters whose calls `which` picks.
    pub(super) fn refuse_impatient(
        &mut self,
        id: KeyId,
        failure: Option<&Failure>,
        which: impl Fn(&super::call::Call) -> bool,
    ) {
        let key = &self.keys[id];
        let impatient = key.queue.iter().rev().filter(|waiter| !waiter.patient);
        let picked = impatient
            .take(key.impatient)
            .filter(|waiter| which(&self.calls[waiter.call]));
        let refused: SmallVec<[Waiter; 2]> = picked.copied().collect();
        for waiter in refused.into_iter().rev() {
            self.refuse(waiter.call, waiter.part, failure);
        }
    }

    /// Refuses the waiters at the head of the queue that asked on `terms`, patient or not.
    pub(super) fn refuse_head(&mut self, id: KeyId, terms: Terms, failure: &Failure) {
        while self.head_terms(id) == Some(terms) {
            let waiter = self.keys[id].queue[0];
            self.refuse(waiter.call, waiter.part, Some(failure));
        }
    }

    /// No new seat is asked for before `until`.
    pub(super) fn pause_asking(&mut self, id: KeyId, until: Nanos) {
        self.timers.set(Timer::Key(id), until);
    }

    /// Brings every changed key to a state in which nothing more can be decided.
    pub(super) fn settle(&mut self) {
        let mut next = 0;
        while let Some(&id) = self.unsettled.get(next) {
            next += 1;
            if self.keys.contains(id) {
                self.serve(id);
                self.give_back_seats(id);
                self.ask(id);
                self.forget_if_unused(id);
            }
        }
        self.unsettled.clear();
    }

    /// Seats waiters from the head of the queue, and from nowhere else.
    fn serve(&mut self, id: KeyId) {
        while let Some(terms) = self.head_terms(id) {
            let key = &self.keys[id];
            let head = key.queue[0];
            let serial = self.calls[head.call].serial;
            let admits = |&seat: &SeatId| self.seats[seat].admits(terms, serial, self.now);
            let Some(seat) = key.seats.iter().copied().find(admits) else {
                return;
            };
            self.keys[id].remove(0);
            if !self.keys[id].queue.is_empty() {
                self.calls[head.call].ticket.set_awaited();
            }
            self.seat_call(seat, head.call, terms);
            self.take_seat(head.call, head.part, seat);
        }
    }

    /// Lets go of seats that nobody sits on, and of asks that nobody waits for.
    fn give_back_seats(&mut self, id: KeyId) {
        let idle = |&seat: &SeatId| self.seats[seat].is_asking() || self.seats[seat].is_vacant();
        if !self.keys[id].seats.iter().any(idle) {
            return;
        }
        let head = self.head_terms(id);
        let mut wanted = head.map_or(0, |terms| self.seats_wanted(id, terms, false));
        let unwanted = |&seat: &SeatId| {
            let seat = &self.seats[seat];
            if !seat.is_asking() {
                return seat.is_vacant();
            }
            let keep = Some(seat.terms) == head && wanted > 0;
            wanted -= usize::from(keep);
            !keep
        };
        let seats = self.keys[id].seats.iter().copied();
        for seat in seats.filter(unwanted).collect::<SmallVec<[SeatId; 2]>>() {
            self.leave(seat);
        }
    }

    fn ask(&mut self, id: KeyId) {
        let Some(terms) = self.head_terms(id) else {
            return;
        };
        let key = &self.keys[id];
        let blocked = self.room(id, terms.kind, false) == 0 || (key.taken && key.failure.is_none());
        if blocked && key.impatient > 0 {
            return self.refuse_impatient(id, None, |_| true);
        }
        if self.timers.is_set(Timer::Key(id)) || self.reopen_readers(id, terms) {
            return;
        }
        if self.keys[id].impatient > 0 && !self.is_releasing(id) {
            self.refresh_places(id);
        }
        // A place in the queue can be taken behind our own release. A mere try must wait for it.
        let key = &self.keys[id];
        let queues = self.rules.store == Store::Queueing && key.has_patient_waiter();
        let wanted = self.seats_wanted(id, terms, !queues);
        let wanted = if key.taken { wanted.min(1) } else { wanted };
        let asking = key
            .seats
            .iter()
            .filter(|&&seat| self.seats[seat].is_asking())
            .count();
        for _ in asking..wanted {
            self.open_seat(id, terms);
        }
    }

    /// A fail-fast call is not left to wait for the next refresh of a place that others asked for.
    fn refresh_places(&mut self, id: KeyId) {
        for seat in self.keys[id].seats.clone() {
            let place = &self.seats[seat];
            if place.is_asking() && place.stored && place.sent.is_none() && place.tries == 0 {
                self.hurry(seat);
            }
        }
    }

    fn forget_if_unused(&mut self, id: KeyId) {
        let key = &mut self.keys[id];
        if !key.has_patient_waiter() {
            key.taken = false;
        }
        if !key.queue.is_empty() {
            return;
        }
        // Most keys are waited for once, so their queues' memory goes round.
        let queue = std::mem::take(&mut key.queue);
        if (1..=SPARE_QUEUE_LEN).contains(&queue.capacity())
            && self.spare_queues.len() < SPARE_QUEUES
        {
            self.spare_queues.push(queue);
        }
        key.refusals = 0;
        self.timers.set(Timer::Key(id), NEVER);
        if key.seats.is_empty() {
            self.names.remove(&self.keys.remove(id).name);
        }
    }

    pub(super) fn is_releasing(&self, id: KeyId) -> bool {
        self.keys[id]
            .seats
            .iter()
            .any(|&seat| self.is_leaving(seat))
    }

    fn head_terms(&self, id: KeyId) -> Option<Terms> {
        let key = &self.keys[id];
        Some(self.calls[key.queue.front()?.call].terms_for(&key.name))
    }

    /// How many new seats the waiters at the head of the queue could use at once.
    fn seats_wanted(&self, id: KeyId, terms: Terms, count_leaving: bool) -> usize {
        let key = &self.keys[id];
        let room = self.room(id, terms.kind, count_leaving).min(MAX_ASKS);
        let alike = |waiter: &&Waiter| self.calls[waiter.call].terms_for(&key.name) == terms;
        key.queue.iter().take(room).take_while(alike).count()
    }

    /// How many more seats of `kind` this locker's own holds leave room for. Readers share one.
    fn room(&self, id: KeyId, kind: Kind, count_leaving: bool) -> usize {
        let mut occupants = self.occupants(id, count_leaving);
        match kind {
            Kind::Read => usize::from(occupants.all(|kind| kind == Kind::Read)),
            _ => usize::from(kind.permits()).saturating_sub(occupants.count()),
        }
    }

    fn occupants(&self, id: KeyId, count_leaving: bool) -> impl Iterator<Item = Kind> + '_ {
        let seats = self.keys[id].seats.iter().map(|&seat| &self.seats[seat]);
        seats
            .filter(move |seat| seat.occupies(count_leaving))
            .map(|seat| seat.terms.kind)
    }
}

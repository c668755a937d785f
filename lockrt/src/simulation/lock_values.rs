//! `lock.lua` on values that it wrote in any order of operations, on damaged ones, and on keys that
//! are not its own.

use std::time::Duration;

use fastrand::Rng;
use redis::Value;

use super::keyspace::Entry;
use super::plan::span;
use super::server::Server;
use crate::backend::wire::{self, Outcome, Step, Wire};
use crate::op::{Action, Kind, Op, Reply, Token, Waiting};
use crate::seeds::pick;
use crate::seeds::{self, REPLAY, mutate};
use crate::time::{MILLI, Nanos, SECOND};

const KEY: &str = "key";
const FRAGMENTS: [&str; 14] = [
    "\n",
    "\n\n",
    " ",
    "\0",
    "-",
    "%",
    "0",
    "99999999999999999999999",
    " w ",
    " r ",
    " b ",
    "lockrt:1 ",
    "lockrt:1\n",
    "lockrt:2 ",
];

struct Bench {
    rng: Rng,
    server: Server,
    now: Nanos,
    wire: Wire,
    kinds: &'static [Kind],
}

impl Bench {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let kinds: [&[Kind]; 3] = [
            &[Kind::Write, Kind::Read],
            &[Kind::Permit(2)],
            &[Kind::Write, Kind::Read, Kind::Permit(2), Kind::Permit(1000)],
        ];
        Self {
            kinds: pick(&mut rng, &kinds),
            wire: Wire::new(rng.u64(..), "1 høst %s".into(), "", Duration::ZERO),
            rng,
            server: Server::default(),
            now: 0,
        }
    }

    fn choose_op(&mut self) -> Op {
        let rng = &mut self.rng;
        let (serial, stamp) = (pick(rng, &[1, 2, 3, 11, 12, 21]), self.now / MILLI);
        let token = Token {
            serial,
            since: self.now,
        };
        let lease_ms = pick(rng, &[50, 1000, 10_000, 30 * 24 * 3_600_000]);
        let queue = Waiting::Queue { stamp };
        let action = match rng.u8(..16) {
            0 => Action::Revoke,
            1 => Action::Check { token },
            2..=4 => Action::Renew { token, lease_ms },
            5..=8 => Action::Release {
                token,
                linger_ms: pick(rng, &[0, 0, 0, 1, lease_ms]),
            },
            _ => Action::Acquire {
                token,
                kind: pick(rng, self.kinds),
                lease_ms,
                waiting: pick(rng, &[Waiting::No, Waiting::Poll, queue, queue]),
                hopeful: rng.u8(..4) == 0,
            },
        };
        let key = KEY.into();
        Op { key, action }
    }

    /// Runs one operation or a group, and gives the replies; or else the script's error.
    fn operate(&mut self) -> Result<Vec<Reply>, Value> {
        let mut group = vec![self.choose_op()];
        for _ in 0..4 {
            let next = self.choose_op();
            if wire::can_join(&group[0], group.len(), &next) {
                group.push(next);
            }
        }
        if REPLAY.is_some() {
            println!("{}\n{group:?}", self.show());
        }
        let step = Step {
            with_source: self.server.cached.is_empty(),
            ..Step::default()
        };
        let mut answers = self.server.serve(&self.wire, group.iter(), step);
        if let [Value::ServerError(_)] = answers[..] {
            return Err(answers.remove(0));
        }
        let decode = |(index, op): (usize, &Op)| match wire::decode(
            &op.action,
            step,
            (index, group.len()),
            &mut answers,
        ) {
            Outcome::Reply(reply) => Some(reply),
            _ => None,
        };
        Ok(group.iter().enumerate().filter_map(decode).collect())
    }

    /// Builds up a value by operations in no sensible order.
    fn exercise(&mut self, operations: usize) {
        for _ in 0..operations {
            self.now += span(&mut self.rng, SECOND);
            self.server.keyspace.advance(self.now);
            for reply in self.operate().expect("a script failed on its own value") {
                let refused = |cause: &str| cause.contains("permits");
                assert!(
                    !matches!(&reply, Reply::Failed(failure) if !refused(&failure.cause)),
                    "{reply:?}"
                );
            }
            let expires = |entry: &Entry| entry.expiry.is_some() && is_ours(entry);
            assert!(self.entry().is_none_or(expires), "it wrote {}", self.show());
        }
    }

    fn entry(&self) -> Option<&Entry> {
        self.server.keyspace.entries.get(KEY.as_bytes())
    }

    fn show(&self) -> String {
        let text = self.entry().and_then(|entry| entry.text.as_deref());
        let left = self.server.keyspace.pttl(KEY.as_bytes());
        format!(
            "\"{}\" for {left} ms",
            text.unwrap_or_default().escape_ascii()
        )
    }
}

fn is_ours(entry: &Entry) -> bool {
    let marked = |text: &Vec<u8>| text.starts_with(b"lockrt:1 ") || text.starts_with(b"lockrt:1\n");
    entry.expiry.is_some() && entry.text.as_ref().is_some_and(marked)
}

#[test]
fn the_script_reads_whatever_it_wrote() {
    seeds::check(300, &[], |seed, _| Bench::new(seed).exercise(40));
}

#[test]
fn the_script_leaves_other_values_alone() {
    seeds::check(1000, &["foreign", "damaged"], |seed, counts| {
        let mut bench = Bench::new(seed);
        bench.exercise(6);
        let written = bench.entry().and_then(|entry| entry.text.clone());
        let mut text = written.clone().unwrap_or_default();
        let rng = &mut bench.rng;
        if rng.u8(..4) == 0 {
            text = (0..rng.u8(..12)).map(|_| rng.u8(..)).collect();
        }
        mutate(rng, &mut text, &FRAGMENTS);
        // A holder that finds its very own value renews or releases it, even if it has no expiry.
        if written.as_ref() == Some(&text) {
            return;
        }
        let entry = Entry {
            text: (rng.u8(..10) > 0).then_some(text),
            expiry: (rng.u8(..10) > 0).then_some(bench.server.keyspace.millis() + rng.i64(0..2000)),
        };
        bench
            .server
            .keyspace
            .entries
            .insert(KEY.into(), entry.clone());
        bench.server.keyspace.published.clear();

        let foreign = !is_ours(&entry);
        *counts
            .entry(if foreign { "foreign" } else { "damaged" })
            .or_default() += 1;
        for _ in 0..6 {
            let replies = bench.operate();
            // Whatever becomes of a damaged lock, it must lapse, so that the key recovers.
            if !foreign {
                assert!(bench.entry().is_none_or(|entry| entry.expiry.is_some()));
                continue;
            }
            let is_ours = |reply: &Reply| {
                matches!(
                    reply,
                    Reply::Granted | Reply::Held { .. } | Reply::Queued { .. }
                )
            };
            assert!(
                !replies
                    .expect("a script failed on a foreign value")
                    .iter()
                    .any(is_ours)
            );
            assert_eq!(bench.entry(), Some(&entry));
            assert!(bench.server.keyspace.published.is_empty());
        }
    });
}

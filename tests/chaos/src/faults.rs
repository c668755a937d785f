//! The faults. Each breaks something, waits, and repairs it.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use checker::{Wipe, now};
use fastrand::Rng;
use testbed::{Direction, Node, Peer, Relay, Trap, wait_for, wait_until};

use crate::crew::{Crew, WORKERS};
use crate::deployment::Topology::{self, Cluster, Quorum, Sentinel, Single};
use crate::deployment::{Deployment, Servers};
use crate::worker::STALL;

/// Milliseconds well within, and just beyond, the workers' usual lease of one second.
const BRIEF: Range<u64> = 50..400;
const PAST_LEASE: Range<u64> = 1100..1600;
const ALL: &[Topology] = &[Single, Sentinel, Cluster, Quorum];

pub(crate) struct Recipe {
    /// Stands for the fault in the timeline.
    pub(crate) letter: char,
    pub(crate) name: &'static str,
    /// How often it comes in one round of all faults.
    weight: usize,
    topologies: &'static [Topology],
    pub(crate) inflict: fn(&mut Scene) -> Result<()>,
}

macro_rules! recipes {
    ($($letter:literal $name:literal: $inflict:ident, $weight:literal, $topologies:expr;)*) => {
        &[$(Recipe {
            letter: $letter,
            name: $name,
            weight: $weight,
            topologies: $topologies,
            inflict: $inflict,
        }),*]
    };
}

pub(crate) static RECIPES: &[Recipe] = recipes! {
    'k' "kill a worker": kill_worker, 2, ALL;
    's' "stop a worker": stop_worker, 2, ALL;
    'w' "stop a worker before its write": stop_writer, 1, ALL;
    'f' "freeze links": freeze_links, 3, ALL;
    'c' "cut links": cut_links, 3, ALL;
    'l' "lose a request or reply": lose_message, 2, ALL;
    'x' "flush scripts": flush_scripts, 1, ALL;
    'S' "stop a server": stop_server, 1, ALL;
    'R' "restart a server": restart_server, 1, ALL;
    'U' "restart unseen by a worker": restart_unseen, 1, &[Single, Quorum];
    'K' "kill a primary": kill_primary, 1, &[Sentinel, Cluster, Quorum];
    'F' "fail over": fail_over, 1, &[Sentinel, Cluster];
    'P' "partition the primary": partition_primary, 1, &[Sentinel];
    'M' "reshard": reshard, 3, &[Cluster];
};

/// Every fault of `topology`, as often as its weight says, in random order.
pub(crate) fn round(topology: Topology, rng: &mut Rng) -> Vec<&'static Recipe> {
    let possible = RECIPES
        .iter()
        .filter(|recipe| recipe.topologies.contains(&topology));
    let mut round: Vec<_> = possible
        .flat_map(|recipe| vec![recipe; recipe.weight])
        .collect();
    rng.shuffle(&mut round);
    round
}

/// What a fault acts on.
pub(crate) struct Scene<'a> {
    pub(crate) deployment: &'a Deployment,
    pub(crate) crew: &'a mut Crew,
    pub(crate) rng: Rng,
    pub(crate) wipe: Option<Wipe>,
}

impl<'a> Scene<'a> {
    pub(crate) fn pause(&mut self, millis: Range<u64>) {
        thread::sleep(Duration::from_millis(self.rng.u64(millis)));
    }

    fn pause_within_or_past_lease(&mut self) {
        let millis = if self.rng.bool() { BRIEF } else { PAST_LEASE };
        self.pause(millis);
    }

    fn worker(&mut self) -> usize {
        self.rng.usize(..WORKERS)
    }

    fn primary(&mut self) -> Result<&'a Node> {
        self.deployment.some_primary(&mut self.rng)
    }

    fn links(&mut self) -> Result<Vec<&'a Relay>> {
        self.deployment.some_links(&mut self.rng)
    }
}

fn kill_worker(scene: &mut Scene) -> Result<()> {
    let worker = scene.worker();
    scene.crew.replace(worker)
}

fn stop_worker(scene: &mut Scene) -> Result<()> {
    let worker = scene.worker();
    scene.crew.workers[worker].freeze()?;
    scene.pause_within_or_past_lease();
    scene.crew.workers[worker].thaw()
}

/// The case that no lease can prevent, and that the fenced store must catch.
fn stop_writer(scene: &mut Scene) -> Result<()> {
    let worker = scene.worker();
    let process = &mut scene.crew.workers[worker];
    process.send(STALL)?;
    process.read_line()?;
    process.freeze()?;
    scene.pause(1500..2000);
    let process = &mut scene.crew.workers[worker];
    process.send("go on")?;
    process.thaw()
}

fn freeze_links(scene: &mut Scene) -> Result<()> {
    let links = scene.links()?;
    let direction =
        [Direction::Requests, Direction::Replies, Direction::Both][scene.rng.usize(..3)];
    links.iter().for_each(|link| link.freeze(direction));
    scene.pause_within_or_past_lease();
    links.into_iter().try_for_each(Relay::heal)
}

fn cut_links(scene: &mut Scene) -> Result<()> {
    let links = scene.links()?;
    links.iter().for_each(|link| link.refuse());
    if scene.rng.bool() {
        scene.pause_within_or_past_lease();
    }
    links.into_iter().try_for_each(Relay::heal)
}

fn lose_message(scene: &mut Scene) -> Result<()> {
    let links = scene.links()?;
    let trap = [Trap::LoseRequest, Trap::LoseReply][scene.rng.usize(..2)];
    links.iter().for_each(|link| link.trap("EVALSHA", trap));
    wait_until("a script is sent", || {
        links.iter().any(|link| !link.trap_is_set())
    })?;
    // Healing too early would let the reply through.
    scene.pause(BRIEF);
    links.into_iter().try_for_each(Relay::heal)
}

fn flush_scripts(scene: &mut Scene) -> Result<()> {
    let mut nodes = scene.deployment.nodes().iter();
    nodes.try_for_each(|node| node.run(&["SCRIPT", "FLUSH"]))
}

fn stop_server(scene: &mut Scene) -> Result<()> {
    let server = scene.primary()?;
    server.freeze()?;
    scene.pause_within_or_past_lease();
    server.thaw()
}

/// The server comes back empty, or from a snapshot that lacks its last writes.
fn restart_server(scene: &mut Scene) -> Result<()> {
    let server = scene.primary()?;
    if scene.rng.bool() {
        return server.restart_empty();
    }
    server.run(&["SAVE"])?;
    scene.pause(BRIEF);
    server.kill();
    server.restart_with_data()
}

fn restart_unseen(scene: &mut Scene) -> Result<()> {
    let Servers::Independent(_, relays) = &scene.deployment.servers else {
        bail!("the workers share their links");
    };
    let (cut_off, server) = (scene.worker(), scene.primary()?);
    relays[cut_off].iter().for_each(Relay::refuse);
    scene.wipe = Some(Wipe { cut_off, at: now() });
    server.restart_empty()?;
    scene.pause(2500..3000);
    relays[cut_off].iter().try_for_each(Relay::heal)
}

/// The server stays down until the others have taken over its work, and comes back empty.
fn kill_primary(scene: &mut Scene) -> Result<()> {
    let old = scene.primary()?;
    match &scene.deployment.servers {
        Servers::Independent(..) => {
            old.kill();
            scene.pause(PAST_LEASE);
            old.restart_empty()
        }
        Servers::Sentinel(sentinel) => {
            old.kill();
            let new = sentinel.await_successor(old)?;
            old.restart_empty()?;
            old.follow(new)
        }
        Servers::Cluster(cluster) => {
            let heir = wait_for("the primary has a replica", || {
                cluster.replicas_of(old).pop()
            })?;
            old.kill();
            wait_until("the replica has taken over", || heir.is_primary())?;
            old.restart_empty()
        }
    }
}

fn fail_over(scene: &mut Scene) -> Result<()> {
    let old = scene.primary()?;
    match &scene.deployment.servers {
        Servers::Sentinel(sentinel) => sentinel.failover().and_then(|new| depose(scene, old, new)),
        Servers::Cluster(cluster) => cluster.failover(old).map(drop),
        Servers::Independent(..) => bail!("there is no replica"),
    }
}

/// Workers still reach the old primary, while its replicas and the sentinels do not.
fn partition_primary(scene: &mut Scene) -> Result<()> {
    let Servers::Sentinel(sentinel) = &scene.deployment.servers else {
        bail!("there are no sentinels");
    };
    let old = scene.primary()?;
    old.relay().freeze_peer(Peer::Replica);
    old.relay().freeze_peer(Peer::Sentinel);
    depose(scene, old, sentinel.await_successor(old)?)?;
    old.relay().heal()
}

/// Leaves two primaries standing until the new one grants. The sentinels would take ten seconds.
fn depose(scene: &mut Scene, old: &Node, new: &Node) -> Result<()> {
    scene.pause(2500..3500);
    old.follow(new).context("the old primary did not rejoin")
}

/// Moves the slot of a key in use, and lingers in both halves of the migration.
fn reshard(scene: &mut Scene) -> Result<()> {
    let Servers::Cluster(cluster) = &scene.deployment.servers else {
        bail!("there are no slots");
    };
    let migration = cluster.begin_migration(scene.deployment.some_key(&mut scene.rng))?;
    scene.pause(BRIEF);
    migration.move_keys()?;
    scene.pause(BRIEF);
    migration.finish()
}

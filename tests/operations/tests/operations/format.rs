//! Pins docs/format.md. Releases run side by side on these values, so a failure here means that
//! the change needs a new version mark, not that the test needs new values.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use lockrt::inspect::{HolderState, KeyState, Lock, LockKind};
use lockrt::{Error, Mode};
use testbed::{PATIENCE, wait_until_async};

use crate::stage::Stage;

const SHORT: &str = "lockrt:1 00000000000000aa.7 1700000000000 4242 web-1 shop";
/// With 600 s to live its clock reads 5000, so the first reader and the first waiter have lapsed.
const LONG: &str = "lockrt:1\n605000\n\
    00000000000000aa.1 r 4000 h 1700000000000 1 web-1 shop\n\
    00000000000000bb.2 r 605000 h 1700000000000 2 web-2 shop\n\
    00000000000000cc.3 r 605000 m 1700000000000 3 web-3 shop\n\
    00000000000000dd.4 r 605000 x 1700000000000 4 web-4 shop\n\
    00000000000000ee.5 r 605000 o \n\
    \n\
    00000000000000aa.6 r 4000 17\n\
    00000000000000ff.8 w 605000 18\n";

impl Stage {
    fn store(&self, key: &str, value: &str) -> Result<()> {
        self.server.run(&["SET", key, value, "PX", "600000"])
    }

    fn stored(&self, key: &str) -> String {
        let bytes: Vec<u8> = self.server.command(&["GET", key]).unwrap();
        String::from_utf8_lossy(&bytes).into()
    }

    async fn lock_at(&self, key: &str) -> Result<Lock> {
        match self.locker.inspect(key).await? {
            KeyState::Locked(lock) => Ok(lock),
            other => bail!("{key} is {other:?}"),
        }
    }

    async fn refuses(&self, key: &str, mode: Mode) -> bool {
        let outcome = self.locker.lock(key).mode(mode).acquire().await;
        matches!(outcome, Err(Error::Busy { .. }))
    }
}

/// The text with `N` for each number, `ID` for each id and `HOST` for the host.
fn shape(value: &str, host: &str) -> String {
    let is_number = |text: &str| text.parse::<u64>().is_ok();
    let is_locker = |text: &str| text.len() == 16 && u64::from_str_radix(text, 16).is_ok();
    let line = |line: &str| {
        let words = line.split(' ').map(|word| match word.split_once('.') {
            _ if word == host => "HOST",
            Some((locker, serial)) if is_locker(locker) && is_number(serial) => "ID",
            _ if is_number(word) => "N",
            _ => word,
        });
        words.collect::<Vec<_>>().join(" ")
    };
    value.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

#[tokio::test]
async fn both_forms_of_a_lock_are_written() -> Result<()> {
    let stage = Stage::enter().await?;
    let _held = stage.locker.lock("k").acquire().await?;
    let process = stage.lock_at("k").await?.holders.remove(0).process;
    let host = process.context("the holder has no details")?.host;
    assert_eq!(
        shape(&stage.stored("k"), &host),
        "lockrt:1 ID N N HOST shop"
    );

    let other = lockrt::Locker::connect(stage.server.url()).await?;
    tokio::spawn(other.lock("k").mode(Mode::Read).wait(PATIENCE).acquire());
    let long = "lockrt:1\nN\nID w N h N N HOST shop\n\nID r N N\n";
    wait_until_async("the waiter is stored", async || {
        shape(&stage.stored("k"), &host) == long
    })
    .await
}

#[tokio::test]
async fn both_forms_of_a_lock_are_read_and_obeyed() -> Result<()> {
    use HolderState::{Held, Kept, Offered, Revoked};

    let stage = Stage::enter().await?;
    stage.store("short", SHORT)?;
    stage.store("long", LONG)?;
    let holder = stage.lock_at("short").await?.holders.remove(0);
    let process = holder.process.context("the holder has no details")?;
    assert_eq!(
        (&*process.service, &*process.host, process.pid),
        ("shop", "web-1", 4242)
    );
    assert_eq!(
        process.since,
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000)
    );
    assert!(stage.refuses("short", Mode::Read).await);
    assert_eq!(stage.stored("short"), SHORT);

    let lock = stage.lock_at("long").await?;
    let states: Vec<_> = lock.holders.iter().map(|holder| holder.state).collect();
    assert_eq!(states, [Held, Kept, Revoked, Offered]);
    assert_eq!(lock.waiters, [LockKind::Write]);
    assert!(
        stage.refuses("long", Mode::Read).await,
        "a writer is waiting"
    );
    let live = LONG
        .split_inclusive('\n')
        .filter(|line| !line.contains(" 4000 "));
    assert_eq!(stage.stored("long"), live.collect::<String>());
    Ok(())
}

#[tokio::test]
async fn stored_permits_are_counted() -> Result<()> {
    let stage = Stage::enter().await?;
    stage.store(
        "k",
        "lockrt:1\n600000\n00000000000000aa.1 2 600000 h 1 1 web-1 shop\n\n",
    )?;
    let permit = || stage.locker.lock("k").permits(2).acquire();
    let _second = permit().await?;
    assert!(matches!(permit().await, Err(Error::Busy { .. })));
    Ok(())
}

#[tokio::test]
async fn offers_and_revocations_are_announced() -> Result<()> {
    let stage = Stage::enter().await?;
    let mut connection = stage.server.connect()?;
    let mut channel = connection.as_pubsub();
    channel.subscribe("lockrt:00000000000000ff")?;
    stage.store(
        "a key",
        "lockrt:1\n605000\n\n00000000000000ff.8 w 605000 18\n",
    )?;
    assert!(stage.refuses("a key", Mode::Write).await);
    stage.locker.revoke("a key").await?;
    for expected in ["00000000000000ff.8 18 a key", "00000000000000ff.8 - a key"] {
        assert_eq!(channel.get_message()?.get_payload::<String>()?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_later_version_is_busy_and_left_alone() -> Result<()> {
    let stage = Stage::enter().await?;
    stage.store("expiring", "lockrt:2 anything")?;
    stage.server.run(&["SET", "lasting", "lockrt:2 anything"])?;
    for key in ["expiring", "lasting"] {
        assert!(stage.refuses(key, Mode::Write).await);
        assert!(matches!(
            stage.locker.inspect(key).await?,
            KeyState::Foreign { .. }
        ));
        assert!(stage.locker.revoke(key).await.is_err());
        assert_eq!(stage.stored(key), "lockrt:2 anything");
    }
    Ok(())
}

#[tokio::test]
async fn the_fence_counter_is_a_decimal_number() -> Result<()> {
    let stage = Stage::enter().await?;
    stage
        .server
        .run(&["SET", "lockrt:fence", "8000000000000000"])?;
    let guard = stage.locker.lock("k").acquire().await?;
    assert_eq!(guard.fence().await?, 8_000_000_000_000_001);
    assert_eq!(stage.stored("lockrt:fence"), "8000000000000001");
    Ok(())
}

#[lockrt::single_flight(key = "age:<name>", keep = "10m")]
async fn age(name: &str) -> Result<u8, Error> {
    Ok(b'n')
}

#[tokio::test]
async fn a_shared_result_is_read_and_an_unknown_one_replaced() -> Result<()> {
    let stage = Stage::enter().await?;
    // In MessagePack a small number is its own byte.
    let record = "lockrt:r1 0123456789abcdef0123456789abcdef 0 4,7,\n*";
    stage.store("lockrt:result:age:ann", record)?;
    assert_eq!(stage.locker.scope(age("ann")).await?, b'*');

    stage.store("lockrt:result:age:ann", &record.replace(":r1", ":r2"))?;
    assert_eq!(stage.locker.scope(age("ann")).await?, b'n');
    let stored = stage.stored("lockrt:result:age:ann");
    assert_eq!((&stored[..10], &stored[42..]), ("lockrt:r1 ", " 0 4,7,\nn"));
    Ok(())
}

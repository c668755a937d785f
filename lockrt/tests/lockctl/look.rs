//! `list`, `show`, `watch`, and the command line.

use lockrt::Mode;
use serde_json::json;
use testbed::{Process, wait_until};

use super::*;

#[tokio::test]
async fn show_names_the_holder_and_counts_the_waiters() -> Result<()> {
    let (_server, ctl) = single_server()?;
    let _held = hold(ctl.locker("shop").await?.lock("order:42")).await?;
    let alone = ctl.json(&["show", "order:42"])?;
    tokio::spawn(hold(
        ctl.locker("mail").await?.lock("order:42").mode(Mode::Read),
    ));
    ctl.await_waiters("order:42", 1).await?;
    let contended = ctl.json(&["show", "order:42"])?;

    assert_eq!(contended["waiters"], json!(["read"]));
    for holder in [&alone["holders"][0], &contended["holders"][0]] {
        assert_eq!(holder["service"], "shop");
        assert_eq!(holder["host"], hostname::get()?.to_str().unwrap());
        assert_eq!(holder["pid"], std::process::id());
        assert_eq!(holder["kind"], "write");
        assert!(holder["held_ms"].as_u64().unwrap() < 100_000);
        assert!((500_000..=600_000).contains(&holder["lease_left_ms"].as_u64().unwrap()));
    }
    let table = ctl.run(&["list"])?.out;
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row[..4], ["order:42", "write", "held", "shop"]);
    Ok(())
}

#[tokio::test]
async fn list_shows_every_kind_of_lock_and_nothing_else() -> Result<()> {
    let (server, ctl) = single_server()?;
    add_other_keys(&server)?;
    let (first, second) = (ctl.locker("a").await?, ctl.locker("b").await?);
    let mut held = Vec::new();
    for locker in [&first, &second] {
        held.push(hold(locker.lock("k:read").mode(Mode::Read)).await?);
    }
    held.push(hold(first.lock("k:slots").permits(3)).await?);
    held[0].fence().await?;
    hold(first.lock("job").min_hold(LONG))
        .await?
        .release()
        .await?;

    assert_eq!(ctl.keys(&[])?, ["job", "k:read", "k:slots"]);
    assert_eq!(ctl.keys(&["k:*"])?, ["k:read", "k:slots"]);
    let locks = ctl.json(&["list"])?;
    assert_eq!(locks[0]["holders"][0]["state"], "kept");
    assert_eq!(locks[1]["holders"][1]["kind"], "read");
    assert_eq!(locks[2]["holders"][0]["kind"], "permits=3");
    assert!(server.info("cmdstat_keys").is_err());
    let states = ["none", "plain", "hash", "lookalike", "cached", "later"]
        .map(|key| ctl.json(&["show", key]).unwrap()["state"].clone());
    assert_eq!(
        states,
        ["free", "data", "data", "data", "foreign", "foreign"]
    );
    Ok(())
}

#[tokio::test]
async fn list_reads_only_the_start_of_the_applications_strings() -> Result<()> {
    let (server, ctl) = single_server()?;
    let fill = "for i = 1, 5000 do redis.call('SET', 'user:' .. i, i) end";
    server.run(&["EVAL", fill, "0"])?;
    server.run(&["SETRANGE", "video", "20000000", "end"])?;
    let _held = hold(ctl.locker("shop").await?.lock("order:1")).await?;

    assert_eq!(ctl.keys(&[])?, ["order:1"]);
    assert!(server.info("total_net_output_bytes")?.parse::<u64>()? < 2_000_000);
    Ok(())
}

#[tokio::test]
async fn the_prefix_is_literal_text() -> Result<()> {
    let (_server, ctl) = single_server()?;
    let mut held = Vec::new();
    for (prefix, key) in [("[a]*:", "ours"), ("a:", "theirs")] {
        let locker = Locker::builder(&ctl.0).prefix(prefix).connect().await?;
        held.push(hold(locker.lock(key)).await?);
    }
    assert_eq!(ctl.keys(&["--prefix", "[a]*:"])?, ["ours"]);
    assert_eq!(
        ctl.json(&["--prefix", "a:", "show", "theirs"])?["state"],
        "locked"
    );
    Ok(())
}

#[test]
fn keys_and_holders_cannot_control_the_terminal() -> Result<()> {
    let (server, ctl) = single_server()?;
    let key = "a\x1b[2J\n\u{9b}\u{202e}店";
    server.run(&[
        "SET",
        key,
        "lockrt:1 ab.1 1 2 \x1b]0;host \x07app",
        "EX",
        "600",
    ])?;
    let commands: [&[&str]; 5] = [
        &["list"],
        &["list", "--json"],
        &["show", key],
        &["release", key],
        &["run", key, "--", "true"],
    ];
    for arguments in commands {
        let ran = ctl.run(arguments)?;
        let said = ran.out + &ran.err;
        assert!(said.contains('店'), "{said:?}");
        assert!(
            !said.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']),
            "{said:?}"
        );
    }
    assert_eq!(ctl.keys(&[])?, [key]);
    Ok(())
}

#[tokio::test]
async fn watch_follows_the_locks_through_an_outage() -> Result<()> {
    let (server, ctl) = single_server()?;
    let watch = Process::spawn(&mut ctl.command(&["watch", "--json", "--interval", "20ms"]))?;
    assert_eq!(watch.read_line()?, "[]");
    server.restart_empty()?;
    let _held = hold(ctl.locker("shop").await?.lock("order:1")).await?;
    wait_until("the lock shows", || {
        watch.read_line().unwrap().contains("order:1")
    })
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() -> Result<()> {
    let (_server, ctl) = single_server()?;
    for command in ["list", "watch", "doctor"] {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        let output = ctl.command(&[command]).stdout(writer).output()?;
        assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
    }
    Ok(())
}

#[test]
fn mistakes_are_named() -> Result<()> {
    let (server, ctl) = single_server()?;
    Ctl(String::new())
        .run(&["list"])?
        .ended(2, "--url or LOCKRT_URL");
    Ctl(String::new())
        .run(&["list", "--url", &ctl.0])?
        .ended(0, "KEY");
    Ctl("nonsense".into()).run(&["list"])?.ended(78, "redis://");
    ctl.run(&["show", ""])?.ended(65, "empty");
    ctl.run(&["watch", "--interval", "0"])?
        .ended(2, "at least 10ms");
    ctl.run(&["run", "--ttl", "1ms", "k", "--", "true"])?
        .ended(65, "ttl must be");
    for bad in ["soon", "NaN", "18446744073709551615s1000ms"] {
        ctl.run(&["run", "--wait", bad, "k", "--", "true"])?
            .ended(2, "such as 500ms");
    }
    let secretive = Ctl(format!("redis://user:s3cret@{}", server.address()));
    for arguments in [["list"], ["doctor"], ["--help"]] {
        let ran = secretive.run(&arguments)?;
        assert!(!(ran.out + &ran.err).contains("s3cret"));
    }
    server.kill();
    ctl.run(&["list"])?.ended(69, &server.address());
    Ok(())
}

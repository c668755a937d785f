//! `run`. Every command here ends by itself within two minutes.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use testbed::{Process, wait_until};

use super::*;

/// Ignores SIGTERM, and prints the id of a child that does so too.
const STUBBORN: &str = "trap '' TERM; sleep 120 & echo $!; wait";

fn start(ctl: &Ctl, options: &[&str], script: &str) -> Result<Process> {
    let arguments = [&["run"], options, &["k", "--", "sh", "-c", script]].concat();
    Process::spawn(&mut ctl.command(&arguments))
}

fn has_ended(pid: &str) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.contains("zombie") || kill(Pid::from_raw(pid.parse().unwrap()), None).is_err()
}

fn is_taken(server: &Server) -> bool {
    server.command(&["EXISTS", "k"]).unwrap()
}

#[test]
fn input_output_and_status_pass_through() -> Result<()> {
    let (server, ctl) = single_server()?;
    let shell = |script| ["run", "k", "--", "sh", "-c", script];
    ctl.answer(&shell("cat; exit 7"), "hello")?
        .ended(7, "hello");
    ctl.run(&shell("kill -s KILL $$"))?.ended(137, "");
    ctl.run(&["run", "k", "--", "/no/such/program"])?
        .ended(127, "cannot run");
    ctl.run(&["run", "k", "--", "/"])?.ended(126, "cannot run");
    assert!(!is_taken(&server));
    server.kill();
    ctl.run(&shell("echo ran"))?.ended(69, "unavailable");
    Ok(())
}

#[tokio::test]
async fn a_second_command_is_refused_or_waits_its_turn() -> Result<()> {
    let (_server, ctl) = single_server()?;
    let mut first = start(&ctl, &[], "echo in; read line")?;
    first.read_line()?;
    assert_eq!(
        ctl.json(&["show", "k"])?["holders"][0]["service"],
        "lockctl:sh"
    );
    ctl.run(&["run", "k", "--", "true"])?.ended(75, "busy");
    ctl.run(&[
        "run",
        "--wait",
        "0.1",
        "--busy-status",
        "9",
        "k",
        "--",
        "true",
    ])?
    .ended(9, "");

    let mut impatient = start(&ctl, &["--wait", "forever"], "echo ran")?;
    let second = start(&ctl, &["--wait", "1m"], "echo in")?;
    ctl.await_waiters("k", 2).await?;
    impatient.terminate()?;
    assert_eq!(impatient.wait()?.code(), Some(143));
    assert_eq!(second.try_read_line(), None);
    first.send("go")?;
    assert_eq!(second.read_line()?, "in");
    Ok(())
}

#[test]
fn the_lock_is_renewed_and_min_hold_outlasts_the_command() -> Result<()> {
    let (_server, ctl) = single_server()?;
    let outlast = r#"sleep 3.2; "$LOCKCTL" run k -- true; echo "inner $?""#;
    ctl.run(&["run", "--ttl", "3s", "k", "--", "sh", "-c", outlast])?
        .ended(0, "inner 75");
    let job = ["run", "--min-hold", "10m", "k", "--", "echo", "ran"];
    ctl.run(&job)?.ended(0, "ran");
    ctl.run(&job)?.ended(75, "busy");
    ctl.run(&["release", "--yes", "k"])?.ended(0, "");
    ctl.run(&job)?.ended(0, "ran");
    Ok(())
}

#[test]
fn signals_reach_the_command() -> Result<()> {
    let (server, ctl) = single_server()?;
    let script = "trap 'echo usr1' USR1; trap 'exit 5' TERM; echo in; i=0; while [ $((i += 1)) -lt 1200 ]; do sleep 0.1; done";
    let mut running = start(&ctl, &[], script)?;
    running.read_line()?;
    kill(Pid::from_raw(running.id().cast_signed()), Signal::SIGUSR1)?;
    assert_eq!(running.read_line()?, "usr1");
    running.terminate()?;
    assert_eq!(running.wait()?.code(), Some(5));
    assert!(!is_taken(&server));
    Ok(())
}

#[test]
fn a_broken_lock_stops_the_children_before_the_next_holder_starts() -> Result<()> {
    let (_server, ctl) = single_server()?;
    let mut running = start(&ctl, &[], STUBBORN)?;
    let child = running.read_line()?;
    let probe = format!("kill -0 {child} 2>/dev/null && echo alive || echo gone");
    let next = start(&ctl, &["--wait", "1m"], &probe)?;
    ctl.run(&["release", "--yes", "k"])?.ended(0, "");
    assert_eq!(running.wait()?.code(), Some(76));
    assert_eq!(next.read_line()?, "gone");
    Ok(())
}

#[test]
fn a_silent_server_stops_the_children() -> Result<()> {
    let (server, ctl) = single_server()?;
    let mut running = start(&ctl, &["--ttl", "3s"], STUBBORN)?;
    let child = running.read_line()?;
    server.freeze()?;
    assert_eq!(running.wait()?.code(), Some(76));
    assert!(has_ended(&child));
    Ok(())
}

#[test]
fn killing_lockctl_kills_the_children() -> Result<()> {
    let (_server, ctl) = single_server()?;
    // The answer to a signal shows that lockctl is past starting the command.
    let script = "trap 'sleep 120 & echo $!; wait; exit' USR1; echo in; i=0; while [ $((i += 1)) -lt 1200 ]; do sleep 0.1; done";
    let mut running = start(&ctl, &[], script)?;
    running.read_line()?;
    kill(Pid::from_raw(running.id().cast_signed()), Signal::SIGUSR1)?;
    let child = running.read_line()?;
    running.kill();
    wait_until("the child has ended", || has_ended(&child))
}

#[cfg(target_os = "linux")]
#[test]
fn the_lock_covers_children_that_outlive_the_command() -> Result<()> {
    let (_server, ctl) = single_server()?;
    let script = r#"(while kill -0 $$; do sleep 0.05; done; "$LOCKCTL" run k -- true; echo "inner $?") & exit 3"#;
    ctl.run(&["run", "k", "--", "sh", "-c", script])?
        .ended(3, "inner 75");
    Ok(())
}

/// util-linux's `script` provides the terminal.
#[cfg(target_os = "linux")]
#[test]
fn the_command_has_the_terminal_and_gives_it_back() -> Result<()> {
    let (_server, ctl) = single_server()?;
    let session = r#"
        ask='echo ready; read line; echo "got $line"'
        "$LOCKCTL" run k -- sh -c "$ask"
        "$LOCKCTL" run k -- sh -c "$ask" | cat
        "$LOCKCTL" run k -- sh -c "$ask; echo ready; exec cat"
        echo "status $?"; echo ready; until [ "$line" ]; do read line || exit; done; echo "got $line""#;
    // A test run that a shell put in the background has inherited an ignored SIGINT.
    let mut script = ctl.wrapper("env");
    script.args(["--default-signal", "script"]);
    let mut terminal =
        Process::spawn(
            script
                .env("SHELL", "/bin/sh")
                .args(["-qec", session, "/dev/null"]),
        )?;
    let (ctrl_z, ctrl_c) = ("\x1a", "\x03");
    let exchanges = [
        ("one", "got one"),
        ("two", "got two"),
        (ctrl_z, "got"),
        (ctrl_c, "status 130"),
        ("three", "got three"),
    ];
    for (typed, expected) in exchanges {
        while !terminal.read_line()?.contains("ready") {}
        terminal.send(typed)?;
        while !terminal.read_line()?.contains(expected) {}
    }
    assert!(terminal.wait()?.success());
    Ok(())
}

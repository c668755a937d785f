//! A server that is named wrongly stops a task before it starts, with the reason.

use std::process::Command;

fn complaint(task: &str, server: &str) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_xtask"))
        .arg(task)
        .env("LOCKRT_TEST_SERVER", server)
        .output()
        .unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_missing_program_does_not_send_the_demo_to_its_fall_back() {
    let complaint = complaint("demo", "/no/such/redis-server");
    assert!(complaint.contains("LOCKRT_TEST_SERVER names no usable server"));
    assert!(complaint.contains("cannot run /no/such/redis-server"));
}

#[test]
fn another_program_is_refused() {
    assert!(complaint("chaos", "true").contains("is not a Redis or Valkey server"));
}

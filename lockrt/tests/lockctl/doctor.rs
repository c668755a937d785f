//! `doctor`.

use super::*;

/// The results and remedies of one check, as one text.
fn verdict(ctl: &Ctl, check: &str) -> Result<String> {
    let findings = ctl.json(&["doctor"])?;
    let of_check = findings
        .as_array()
        .unwrap()
        .iter()
        .filter(|found| found["check"] == check);
    Ok(of_check
        .map(|found| format!("{} {};", found["result"], found["remedy"]))
        .collect())
}

#[test]
fn a_sound_server_passes_and_is_not_written_to() -> Result<()> {
    let server = Server::start_with(&["--appendonly", "yes"])?;
    let ctl = Ctl(server.url());
    add_other_keys(&server)?;
    let changes = || server.info("rdb_changes_since_last_save");
    let before = (contents(&server)?, changes()?);
    ctl.run(&["doctor"])?.ended(0, "round trip");
    for check in ["version", "eviction", "persistence", "replicas", "rights"] {
        assert_eq!(verdict(&ctl, check)?, r#""ok" null;"#, "{check}");
    }
    assert_eq!((contents(&server)?, changes()?), before);
    Ok(())
}

#[test]
fn risky_settings_come_with_their_remedies() -> Result<()> {
    let server =
        Server::start_with(&["--maxmemory", "50mb", "--maxmemory-policy", "volatile-lru"])?;
    let ctl = Ctl(server.url());
    ctl.run(&["doctor"])?.ended(1, "volatile-lru");
    assert!(
        verdict(&ctl, "eviction")?.starts_with(r#""problem" "set maxmemory-policy to noeviction"#)
    );
    assert!(verdict(&ctl, "persistence")?.starts_with(r#""warning" "set appendonly yes"#));
    Ok(())
}

#[test]
fn missing_rights_are_named_as_acl_rules() -> Result<()> {
    let server = Server::start()?;
    let ctl = Ctl(format!("redis://app:pw@{}", server.address()));
    let allow = |rules: &str| {
        let all = format!("ACL SETUSER app reset on >pw ~* &* +@all {rules}");
        server.run(&all.split(' ').collect::<Vec<_>>())
    };
    let cases = [
        ("-del -pexpire", "problem", "+del +pexpire"),
        ("-time -pexpireat", "warning", "+time"),
        ("-info", "warning", "+info"),
        ("-subscribe", "warning", "+subscribe"),
        ("resetchannels", "warning", "&lockrt:*"),
        ("resetkeys ~order:*", "warning", "~lockrt:*"),
    ];
    for (rules, result, remedy) in cases {
        allow(rules)?;
        let expected = format!(r#""{result}" "add to the user's ACL: {remedy}";"#);
        assert_eq!(verdict(&ctl, "rights")?, expected);
    }
    for one_way_to_read_the_clock in ["-time", "-pexpireat"] {
        allow(one_way_to_read_the_clock)?;
        assert_eq!(verdict(&ctl, "rights")?, r#""ok" null;"#);
    }
    server.run(&["SET", "private", "data"])?;
    ctl.run(&["list"])?.ended(0, "KEY");
    allow("-getrange")?;
    ctl.run(&["list"])?.ended(78, "getrange");
    allow("-eval")?;
    ctl.run(&["doctor"])?.ended(78, "+eval");
    Ok(())
}

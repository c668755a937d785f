//! Users, passwords, databases and unix sockets.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use lockrt::{Credentials, Error, Locker};
use testbed::{Links, Replicated, Server};

use crate::support::exercise::{SHORT, exercise, hand_over, outlive_lease};
use crate::support::manual::{Acl, assert_nothing_denied};
use crate::support::*;

trials![
    the_documented_acl_is_enough_and_has_nothing_to_spare,
    a_hold_outlives_a_rotation_of_the_password,
    an_outage_does_not_flood_the_source_of_credentials,
    a_source_that_fails_or_hangs_is_an_outage,
    a_bad_login_is_named_without_the_password,
    a_unix_socket_works_with_a_user_and_a_database,
    a_full_server_is_an_outage_and_not_a_bad_login,
];

async fn the_documented_acl_is_enough_and_has_nothing_to_spare() -> Result<()> {
    let group = Replicated::start(1, Links::Direct)?;
    let server = group.primary();
    Acl::Smallest.apply(server)?;
    server.run(&["CONFIG", "RESETSTAT"])?;
    let url = with_login(&server.url(), Acl::LOGIN);
    let (first, second) = pair(|| Locker::builder(&url).prefix(Acl::PREFIX)).await?;
    exercise(&first, &second, "").await?;
    let permit = |locker| patient(locker, "permit").permits(2).acquire();
    let permits = tokio::try_join!(permit(&first), permit(&second))?;
    tokio::try_join!(permits.0.release(), permits.1.release())?;

    assert_nothing_denied(server)?;
    let used: String = server.command(&["INFO", "commandstats"])?;
    for command in Acl::Smallest
        .words()
        .iter()
        .filter_map(|word| word.strip_prefix('+'))
    {
        assert!(
            used.contains(&format!("cmdstat_{command}:")),
            "{command} is not needed"
        );
    }
    let outside = connect(&url).await?;
    assert_config(
        persist(async || outside.lock("key").acquire().await).await,
        "NOPERM",
    );
    Ok(())
}

async fn a_hold_outlives_a_rotation_of_the_password() -> Result<()> {
    let server = Server::start()?;
    add_user(&server, "app", &[])?;
    let password = Arc::new(Mutex::new("pw"));
    let rotating = || {
        let password = password.clone();
        Locker::builder(server.url()).credentials(move || {
            let credentials = Credentials::new("app", *password.lock().unwrap());
            async { anyhow::Ok(credentials) }
        })
    };
    let (first, second) = pair(rotating).await?;
    let held = hold(&first, "held").await?;

    server.run(&["ACL", "SETUSER", "app", "resetpass", ">next"])?;
    server.run(&["CLIENT", "KILL", "USER", "app"])?;
    await_unavailable("authentication failed", async || {
        first.lock("early").acquire().await
    })
    .await?;
    *password.lock().unwrap() = "next";
    hand_over(&first, &second, "key").await?;
    outlive_lease(&patient(&first, "renewed").ttl(SHORT).acquire().await?).await?;
    Ok(held.release().await?)
}

async fn an_outage_does_not_flood_the_source_of_credentials() -> Result<()> {
    let server = Server::start()?;
    server.kill();
    let asked = Arc::new(AtomicUsize::new(0));
    let counter = asked.clone();
    let locker = Locker::builder(server.url()).credentials(move || {
        counter.fetch_add(1, SeqCst);
        async { anyhow::Ok(Credentials::new("app", "pw")) }
    });
    let locker = locker.connect_lazy()?;
    assert_unavailable(
        locker
            .lock("key")
            .wait(Duration::from_millis(500))
            .acquire()
            .await,
    );
    assert_eq!(asked.load(SeqCst), 0);
    Ok(())
}

async fn a_source_that_fails_or_hangs_is_an_outage() -> Result<()> {
    let server = Server::start()?;
    let builder = || Locker::builder(server.url());
    let failing = || async { Err::<Credentials, _>("the vault is sealed") };
    await_unavailable("the vault is sealed", async || {
        builder().credentials(failing).connect().await
    })
    .await?;
    let hanging = std::future::pending::<Result<Credentials, Error>>;
    await_unavailable("credentials", async || {
        builder().credentials(hanging).connect().await
    })
    .await
}

async fn a_bad_login_is_named_without_the_password() -> Result<()> {
    let server = Server::start_with(&["--requirepass", "p@ss/word"])?;
    connect(&with_login(&server.url(), ":p%40ss%2Fword")).await?;
    assert_config(connect(&server.url()).await, "wants authentication");
    for (login, words) in [
        (":hunter2", "authentication failed"),
        ("nobody:hunter2", "authentication failed"),
        (":hunter2/x", "%2F"),
    ] {
        let refused = connect(&with_login(&server.url(), login)).await;
        assert!(!format!("{refused:?}").contains("hunter2"), "{refused:?}");
        assert_config(refused, words);
    }
    Ok(())
}

async fn a_unix_socket_works_with_a_user_and_a_database() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let socket = directory.path().join("redis.sock").display().to_string();
    let server = Server::start_with(&["--unixsocket", &socket])?;
    let login = add_user(&server, "app", &[])?;
    let local = connect(&format!("redis+unix://{socket}?db=3&user=app&pass=pw")).await?;
    let remote = connect(&with_login(&format!("{}/3", server.url()), &login)).await?;
    hand_over(&local, &remote, "key").await?;
    hand_over(&remote, &local, "key").await?;

    let _held = hold(&local, "key").await?;
    assert!(
        try_lock(&connect(&format!("redis+unix://{socket}")).await?, "key")
            .await?
            .is_some()
    );
    assert_config(
        connect(&format!("redis+unix://{socket}?db=99")).await,
        "database",
    );
    Ok(())
}

async fn a_full_server_is_an_outage_and_not_a_bad_login() -> Result<()> {
    let server = Server::start_with(&["--requirepass", "pw"])?;
    let _occupant = server.connect()?;
    server.run(&["CONFIG", "SET", "maxclients", "1"])?;
    for _ in 0..20 {
        assert_unavailable(Locker::connect(with_login(&server.url(), ":pw")).await);
    }
    Ok(())
}

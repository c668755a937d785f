//! A server that is out of memory, or that evicts keys to make room.

use anyhow::Result;
use futures_util::future::try_join_all;
use lockrt::{Error, Locker, Mode};
use testbed::Server;

use crate::support::exercise::{SHORT, outlive_lease};
use crate::support::*;

trials![
    a_full_server_still_renews_releases_and_hands_over,
    an_evicting_policy_is_reported_once_and_an_evicted_lock_is_lost,
];

async fn a_full_server_still_renews_releases_and_hands_over() -> Result<()> {
    let server = Server::start_with(&["--maxmemory", "64mb"])?;
    let (first, second) = pair(|| Locker::builder(server.url())).await?;
    assert_eq!(log::warnings(&server, "eviction"), 0);
    let short = |locker, key| patient(locker, key).ttl(SHORT);
    let held = try_join_all(
        [
            short(&first, "plain"),
            short(&first, "read").mode(Mode::Read),
            short(&second, "read").mode(Mode::Read),
            short(&first, "permit").permits(2),
            short(&second, "permit").permits(2),
        ]
        .map(|request| request.acquire()),
    )
    .await?;
    let contended = hold(&first, "contended").await?;
    let waiter = enqueue(&second, &server, "", "contended")?;

    server.run(&["CONFIG", "SET", "maxmemory", "1"])?;
    contended.release().await?;
    waiter.await??.release().await?;
    for mode in [Mode::Write, Mode::Read] {
        await_unavailable("OOM", async || first.lock("new").mode(mode).acquire().await).await?;
    }
    try_join_all(held.iter().map(outlive_lease)).await?;
    try_join_all(held.into_iter().map(|guard| guard.release())).await?;
    assert_eq!(server.command::<Vec<String>>(&["KEYS", "*"])?, [""; 0]);
    Ok(())
}

async fn an_evicting_policy_is_reported_once_and_an_evicted_lock_is_lost() -> Result<()> {
    let evict = async |policy| {
        let server = Server::start_with(&["--maxmemory", "8mb", "--maxmemory-policy", policy])?;
        let locker = Locker::builder(server.url()).connect_lazy()?;
        hold(&locker, "first").await?.release().await?;
        assert_eq!(log::warnings(&server, "eviction"), 1);
        server.run(&["CLIENT", "KILL", "TYPE", "normal"])?;

        let body = async {
            server.run(&["CONFIG", "SET", "maxmemory", "1"])?;
            tokio::time::sleep(testbed::PATIENCE).await;
            anyhow::Ok(())
        };
        let outcome = patient(&locker, "key").ttl(SHORT).run(body).await;
        assert!(matches!(outcome, Err(Error::Lost { .. })), "{outcome:?}");
        assert_ne!(server.info("evicted_keys")?, "0");
        assert_eq!(log::warnings(&server, "eviction"), 1);
        anyhow::Ok(())
    };
    try_join_all(["volatile-lru", "allkeys-lru"].map(evict))
        .await
        .map(drop)
}

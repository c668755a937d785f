//! Getting a locker: URLs, the builder, `init` and `scope`.

use testbed::{Port, Server};

use crate::support::*;

const PASSWORD: &str = "s3cr3t";

#[distributed_lock(key = "k")]
async fn locked(witness: &Locker) -> Result<bool, Error> {
    Ok(!is_free(witness, "k").await)
}

/// The only test that calls `init` or relies on its absence, since the process has just one.
#[tokio::test]
async fn the_attribute_uses_the_scope_or_else_init_and_never_runs_without_a_locker() -> Result<()> {
    let (global, scoped) = (Locker::in_memory(), Locker::in_memory());
    let message = assert_fails!(locked(&global).await, Config);
    assert!(message.contains("init"), "{message}");
    assert!(scoped.scope(locked(&scoped)).await?);

    lockrt::init(global.clone())?;
    assert_fails!(lockrt::init(scoped.clone()), Config);
    assert!(locked(&global).await?);
    assert!(!scoped.scope(locked(&global)).await?);
    assert!(scoped.scope(global.scope(locked(&global))).await?);
    let spawning = async { tokio::spawn(async move { locked(&global).await }).await };
    assert!(scoped.scope(spawning).await??);
    Ok(())
}

/// Takes a lock through `url`, and finds it in the given database.
async fn assert_reaches(url: &str, server: &Server, database: u8) -> Result<()> {
    let guard = connect(url, "").await?.lock("k").acquire().await?;
    assert!(server.info(&format!("db{database}")).is_ok(), "{url}");
    Ok(guard.release().await?)
}

#[tokio::test]
async fn ordinary_url_spellings_work() -> Result<()> {
    let server = Server::start_with(&["--unixsocket", "redis.sock"])?;
    let (address, port) = (server.address(), server.port());
    let socket = server.dir().join("redis.sock").display().to_string();
    for (url, database) in [
        (format!("redis://{address}"), 0),
        (format!("redis://{address}/"), 0),
        (format!("redis://{address}/3"), 3),
        (format!("REDIS://{address}"), 0),
        (format!("redis://localhost:{port}"), 0),
        (format!("valkey://{address}/1"), 1),
        (format!("redis+unix://{socket}"), 0),
        (format!("redis+unix://{socket}?db=2"), 2),
    ] {
        assert_reaches(&url, &server, database).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_url_carries_user_and_password() -> Result<()> {
    let server = Server::start_with(&["--requirepass", "p@ss,w/rd", "--unixsocket", "redis.sock"])?;
    server.run(&["ACL", "SETUSER", "app", "on", ">word", "~*", "&*", "+@all"])?;
    let (address, socket) = (server.address(), server.dir().join("redis.sock"));
    for (url, database) in [
        (format!("redis://:p%40ss%2Cw%2Frd@{address}"), 0),
        (format!("redis://default:p%40ss,w%2Frd@{address}/4"), 4),
        (format!("redis://app:word@{address}/5"), 5),
        (
            format!("redis+unix://{}?user=app&pass=word&db=6", socket.display()),
            6,
        ),
    ] {
        assert_reaches(&url, &server, database).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_malformed_url_is_a_config_error_that_hides_the_password() -> Result<()> {
    let port = Port::reserve()?;
    let host = format!(":{PASSWORD}@127.0.0.1:{}", port.number());
    for url in [
        String::new(),
        "redis://".to_owned(),
        format!("http://{host}"),
        format!("redis://{host}/first"),
        format!("redis://{host}0000"),
        format!("redis+sentinel://{host}"),
        format!(
            "redis+quorum://{host},127.0.0.1:{0},127.0.0.1:{0}",
            port.number()
        ),
    ] {
        let message = assert_fails!(Locker::builder(&url).connect_lazy(), Config);
        assert!(!message.contains(PASSWORD), "{message}");
    }
    Ok(())
}

#[tokio::test]
async fn a_password_appears_in_no_error_log_or_debug_output() -> Result<()> {
    let server = Server::start_with(&["--requirepass", PASSWORD])?;
    let url = format!("redis://:{PASSWORD}@{}", server.address());
    let refused = Locker::connect(url.replace(PASSWORD, &PASSWORD.repeat(2))).await;
    let mut shown = format!("{refused:?} {:?}", Locker::builder(&url));
    shown += &assert_fails!(refused, Config);

    let locker = connect(&url, "").await?;
    let guard = locker.lock("k").acquire().await?;
    let mut worker = Worker::start(&url, "")?;
    worker.enter(Hold::new("l", LONG))?;
    server.kill();
    worker.await_logged(&["connection lost"])?;
    shown += &format!(
        "{locker:?} {guard:?} {:?} {}",
        Locker::connect(&url).await,
        worker.log()
    );
    assert!(!shown.contains(PASSWORD), "{shown}");
    Ok(())
}

#[tokio::test]
async fn connect_needs_the_server_and_a_lazy_connect_does_not() -> Result<()> {
    let server = Server::start()?;
    server.kill();
    assert_fails!(Locker::connect(server.url()).await, Unavailable);
    let locker = Locker::builder(server.url()).connect_lazy()?;
    assert_fails!(locker.ping().await, Unavailable);
    server.restart_empty()?;
    await_free(&locker, "k").await?;
    wait_until_async("the ping is answered", async || locker.ping().await.is_ok()).await
}

#[tokio::test]
async fn a_secret_changes_the_digest_and_equal_secrets_agree() -> Result<()> {
    let server = Server::start()?;
    let digest = |secret: &str| {
        Locker::builder(server.url())
            .hash_secret(secret.as_bytes())
            .connect_lazy()
            .map(|locker| locker.hash(&42))
    };
    assert_eq!(digest("one")?, digest("one")?);
    assert_ne!(digest("one")?, digest("two")?);
    assert_ne!(digest("one")?, Locker::in_memory().hash(&42));
    Ok(())
}

#[test]
fn a_locker_outlives_the_runtime_that_connected_it() -> Result<()> {
    let server = Server::start()?;
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
    };
    let locker = runtime()?.block_on(connect(&server.url(), ""))?;
    assert!(runtime()?.block_on(is_free(&locker, "k")));
    Ok(())
}

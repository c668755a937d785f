//! Runs one replica of the shop until Ctrl-C or SIGTERM.

use std::net::SocketAddr;
use std::time::Duration;

use axum::routing::get;
use clap::Parser;
use lockrt::Locker;
use metrics_exporter_prometheus::PrometheusBuilder;
use shop::{Config, Shop};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

/// One replica of the sample shop.
#[derive(Parser)]
struct Args {
    /// The address to serve HTTP on.
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// The Redis that all replicas share.
    #[arg(long, env = "LOCKRT_URL", hide_env_values = true)]
    redis: String,
    /// Keys the digests of personal data in lock names; the same on all replicas.
    #[arg(long, env = "SHOP_HASH_SECRET", hide_env_values = true)]
    hash_secret: String,
    #[command(flatten)]
    shop: Config,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();

    let metrics = PrometheusBuilder::new().install_recorder()?;
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });

    let locker = Locker::builder(&args.redis)
        .prefix("shop:")
        .service("shop")
        .hash_secret(args.hash_secret.as_bytes())
        .connect()
        .await?;
    lockrt::init(locker.clone())?;

    let shop = Shop::open(&args.shop)?;
    let app = shop
        .router()
        .route("/metrics", get(async move || metrics.render()));
    tokio::spawn(shop.report_on_schedule());

    let mut terminate = signal(SignalKind::terminate())?;
    let listener = TcpListener::bind(args.listen).await?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, app)
        .with_graceful_shutdown(async move {
            tokio::select! {
                _ = tokio::signal::ctrl_c() => {}
                _ = terminate.recv() => {}
            }
        })
        .await?;
    locker.shutdown().await;
    Ok(())
}

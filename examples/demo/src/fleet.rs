//! Three replicas of the shop, their database and their vendor.

use std::env;
use std::num::NonZeroU64;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use reqwest::{Client, Method, StatusCode};
use serde_json::Value;
use shop::{Config, Shop};
use tempfile::TempDir;
use testbed::{Process, Server};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::vendor::Vendor;

pub(crate) const REPLICAS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Locks {
    Off,
    On,
}

pub(crate) struct Fleet {
    pub(crate) vendor: Arc<Vendor>,
    /// Empty when the replicas are `tasks` of this process.
    pub(crate) processes: Vec<Process>,
    tasks: JoinSet<()>,
    urls: Vec<String>,
    http: Client,
    dir: TempDir,
}

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) body: Value,
}

impl Request {
    pub(crate) fn new(method: Method, path: impl Into<String>) -> Self {
        let (path, body) = (path.into(), Value::Null);
        Self { method, path, body }
    }

    pub(crate) fn json(self, body: Value) -> Self {
        Self { body, ..self }
    }
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) text: String,
}

impl Fleet {
    pub(crate) async fn start(redis: Option<&Server>, locks: Locks) -> Result<Self> {
        let http = Client::builder()
            .no_proxy()
            .timeout(Duration::from_secs(60));
        // The server's directory is removed even if the demo is killed.
        let parent = redis.map_or_else(env::temp_dir, |redis| redis.dir().to_owned());
        let mut fleet = Self {
            vendor: Arc::default(),
            processes: Vec::new(),
            tasks: JoinSet::new(),
            urls: Vec::new(),
            http: http.build()?,
            dir: TempDir::with_prefix_in("lockrt-demo-", parent)?,
        };
        let config = Config {
            database: fleet.database(),
            vendor: fleet.serve(fleet.vendor.router()).await?,
            report_every: NonZeroU64::MIN,
            no_locks: locks == Locks::Off,
        };
        let secret = fastrand::u128(..).to_string();
        for _ in 0..REPLICAS {
            let url = match redis {
                Some(redis) => fleet.spawn_replica(&config, redis, &secret)?,
                None => fleet.embed_replica(&config).await?,
            };
            fleet.urls.push(url);
        }
        Ok(fleet)
    }

    fn spawn_replica(&mut self, config: &Config, redis: &Server, secret: &str) -> Result<String> {
        let replica = Process::spawn(
            Command::new(env::current_exe()?.with_file_name("shop"))
                .args(["--listen", "127.0.0.1:0", "--vendor", &config.vendor])
                .args(["--report-every", &config.report_every.to_string()])
                .args(config.no_locks.then_some("--no-locks"))
                .arg("--database")
                .arg(&config.database)
                .env("LOCKRT_URL", redis.url())
                .env("SHOP_HASH_SECRET", secret)
                // Ctrl-C then reaches the demo before any replica's connections break.
                .process_group(0),
        )?;
        let greeting = replica.read_line().context("a replica did not start")?;
        self.processes.push(replica);
        Ok(greeting.trim_start_matches("listening on ").to_owned())
    }

    async fn embed_replica(&mut self, config: &Config) -> Result<String> {
        let shop = Shop::open(config)?;
        self.tasks.spawn(shop.clone().report_on_schedule());
        self.serve(shop.router()).await
    }

    async fn serve(&mut self, app: Router) -> Result<String> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        self.tasks.spawn(async {
            axum::serve(listener, app).await.ok();
        });
        Ok(url)
    }

    /// The future does not borrow the fleet, so a replica can be killed while it is pending.
    pub(crate) fn send(
        &self,
        replica: usize,
        request: &Request,
    ) -> impl Future<Output = Result<Answer>> + use<> {
        let url = format!("{}{}", self.urls[replica], request.path);
        let mut builder = self.http.request(request.method.clone(), url);
        if !request.body.is_null() {
            builder = builder.json(&request.body);
        }
        async {
            let response = builder.send().await?;
            let status = response.status();
            let text = response.text().await?;
            Ok(Answer { status, text })
        }
    }

    pub(crate) fn execute(&self, sql: &str) -> Result<()> {
        Ok(shop::open_database(&self.database())?.execute_batch(sql)?)
    }

    pub(crate) fn number(&self, sql: &str) -> Result<i64> {
        Ok(shop::open_database(&self.database())?.query_row(sql, [], |row| row.get(0))?)
    }

    fn database(&self) -> PathBuf {
        self.dir.path().join("shop.db")
    }
}

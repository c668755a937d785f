//! What an operator sees of the locked run: the keys in Redis, and the metrics.

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use testbed::Server;

use crate::fleet::{Fleet, Request};
use crate::races::{EMAIL_DOMAIN, ID_NUMBER, NAME, PHONE};

pub(crate) fn redis_holds_nothing_personal(redis: &Server) -> Result<()> {
    let keys: Vec<String> = redis.command(&["KEYS", "*"])?;
    for key in &keys {
        let value: Option<Vec<u8>> = redis.command(&["GET", key])?;
        let stored = key.clone() + &String::from_utf8_lossy(&value.unwrap_or_default());
        for personal in [PHONE, ID_NUMBER, NAME, EMAIL_DOMAIN] {
            ensure!(!stored.contains(personal), "{key:?} gives away {personal}");
        }
    }
    let verdict = keys.iter().find(|key| key.contains("idcheck:"));
    let verdict = verdict.context("the identity check's verdict is not in Redis")?;
    println!("Redis holds no phone number, ID number or name. The kept verdict is at");
    println!("  {}", verdict.escape_debug());
    Ok(())
}

pub(crate) async fn show_metrics(fleet: &Fleet) -> Result<()> {
    let page = fleet
        .send(0, &Request::new(Method::GET, "/metrics"))
        .await?;
    let mut counts: Vec<_> = page
        .text
        .lines()
        .filter(|line| line.contains("stock:<item>") && !line.contains("quantile"))
        .collect();
    ensure!(!counts.is_empty(), "/metrics lacks the stock lock");
    counts.sort_unstable();
    println!("\nFrom replica 1's /metrics, labelled by key template");
    println!("  {}", counts.join("\n  "));
    Ok(())
}

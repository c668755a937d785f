//! The load, and the count of what it broke.
//!
//! A service that refused everything would break nothing, so each race also checks that the work
//! was done.

use std::collections::{BTreeMap, HashSet};
use std::iter::repeat_n;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde_json::json;
use testbed::wait_until_async;

use crate::fleet::{Answer, Fleet, REPLICAS, Request};

/// What the load sends about a made-up customer.
pub(crate) const PHONE: &str = "+1-202-555-0142";
pub(crate) const ID_NUMBER: &str = "ID-0000-4711";
pub(crate) const NAME: &str = "Test Customer";
pub(crate) const EMAIL_DOMAIN: &str = "@example.com";

/// Low enough for the 256 open files that some systems allow a process.
const IN_FLIGHT: usize = 50;

pub(crate) struct Count {
    pub(crate) what: &'static str,
    pub(crate) wrong: i64,
}

pub(crate) async fn run(fleet: &Fleet) -> Result<Vec<Count>> {
    let count = |what, wrong| Count { what, wrong };
    Ok(vec![
        count("double charges", pay(fleet).await?),
        count("oversold items", buy(fleet).await?),
        count("duplicate customer rows", register(fleet).await?),
        count("wrong account balances", transfer(fleet).await?),
        count("extra cache rebuilds", stampede(fleet).await?),
        count("extra identity checks billed", identify(fleet).await?),
        count("repeated runs of a job", schedule(fleet).await?),
    ])
}

pub(crate) fn payment(order: i64) -> Request {
    Request::new(Method::POST, format!("/orders/{order}/pay"))
}

async fn pay(fleet: &Fleet) -> Result<i64> {
    for id in 1..=20 {
        fleet.execute(&format!(
            "INSERT INTO orders (id, cents) VALUES ({id}, 1999)"
        ))?;
    }
    let requests = (1..=20).flat_map(|id| repeat_n(payment(id), 6));
    send(fleet, "pay 20 orders, 6 times each", requests, &[409]).await?;

    let charged = fleet.number("SELECT count(DISTINCT order_id) FROM charges")?;
    ensure!(charged == 20, "only {charged} orders were charged");
    Ok(fleet.number("SELECT count(*) FROM charges")? - charged)
}

async fn buy(fleet: &Fleet) -> Result<i64> {
    fleet.execute("INSERT INTO stock (item, remaining) VALUES ('lamp', 10)")?;
    let requests = repeat_n(Request::new(Method::POST, "/items/lamp/buy"), 100);
    // Without locks the fence still turns some writes away, with 503.
    send(fleet, "100 buyers want 10 lamps", requests, &[422, 503]).await?;

    let sold = fleet.number("SELECT count(*) FROM sales")?;
    ensure!(sold >= 10, "only {sold} lamps were sold");
    Ok(sold - 10)
}

async fn register(fleet: &Fleet) -> Result<i64> {
    let requests = (1..=20).flat_map(|number| {
        let customer = json!({ "email": format!("{number}{EMAIL_DOMAIN}"), "name": NAME });
        repeat_n(Request::new(Method::PUT, "/customers").json(customer), 6)
    });
    send(fleet, "save 20 customers, 6 times each", requests, &[409]).await?;

    let saved = fleet.number("SELECT count(DISTINCT email) FROM customers")?;
    ensure!(saved == 20, "only {saved} customers were saved");
    Ok(fleet.number("SELECT count(*) FROM customers")? - saved)
}

async fn transfer(fleet: &Fleet) -> Result<i64> {
    for id in 0..5 {
        fleet.execute(&format!("INSERT INTO accounts VALUES ({id}, 10000)"))?;
    }
    // Every pair of accounts, in both directions.
    let requests = (0..100).map(|n| {
        let body = json!({ "from": n % 5, "to": (n + 1 + n / 5 % 4) % 5, "cents": n + 1 });
        Request::new(Method::POST, "/transfers").json(body)
    });
    send(fleet, "100 transfers among 5 accounts", requests, &[]).await?;

    let recorded = fleet.number("SELECT count(*) FROM transfers")?;
    ensure!(recorded == 100, "{recorded} transfers were recorded");
    fleet.number(
        "SELECT count(*) FROM accounts WHERE cents != 10000
            + (SELECT total(cents) FROM transfers WHERE target = accounts.id)
            - (SELECT total(cents) FROM transfers WHERE source = accounts.id)",
    )
}

async fn stampede(fleet: &Fleet) -> Result<i64> {
    fleet.execute("INSERT INTO cache VALUES ('revenue', -1, unixepoch() - 1)")?;
    let requests = repeat_n(Request::new(Method::GET, "/revenue"), 100);
    let answers = send(fleet, "100 reads of an expired cache entry", requests, &[]).await?;

    let revenue = fleet.number("SELECT sum(cents) FROM orders")?.to_string();
    let all_fresh = answers.iter().all(|answer| answer.text == revenue);
    ensure!(all_fresh, "a reader did not get the current revenue");
    Ok(fleet.number("SELECT count(*) FROM slow_queries")? - 1)
}

async fn identify(fleet: &Fleet) -> Result<i64> {
    let person = json!({ "phone": PHONE, "id_number": ID_NUMBER, "name": NAME });
    let check = Request::new(Method::POST, "/identity-checks").json(person);
    let answers = send(
        fleet,
        "100 equal identity checks",
        repeat_n(check, 100),
        &[],
    )
    .await?;

    let billed = fleet.vendor.billed_checks();
    let verdicts: HashSet<_> = answers.into_iter().map(|answer| answer.text).collect();
    ensure!(
        i64::try_from(verdicts.len())? == billed,
        "{billed} billed checks gave {} different verdicts",
        verdicts.len()
    );
    Ok(billed - 1)
}

/// Counts the three periods from now, in which all replicas are up.
async fn schedule(fleet: &Fleet) -> Result<i64> {
    let started = Instant::now();
    let now = fleet.number("SELECT unixepoch()")?;
    let periods = format!("SELECT count(DISTINCT period) FROM reports WHERE period > {now}");
    // The start of a fourth shows that the third is over.
    wait_until_async("the job has run in four periods", async || {
        fleet.number(&periods).is_ok_and(|periods| periods > 3)
    })
    .await?;
    progress("a job that fires each second", started, "3 periods counted");
    fleet.number(&format!(
        "SELECT sum(runs - 1) FROM (SELECT count(*) AS runs FROM reports
            WHERE period > {now} GROUP BY period ORDER BY period LIMIT 3)"
    ))
}

/// Deals `requests` round the replicas. Each must succeed or get one of the `refusals`.
async fn send(
    fleet: &Fleet,
    title: &str,
    requests: impl Iterator<Item = Request>,
    refusals: &[u16],
) -> Result<Vec<Answer>> {
    let started = Instant::now();
    let answers: Vec<Answer> = stream::iter(requests.enumerate())
        .map(|(index, request)| fleet.send(index % REPLICAS, &request))
        .buffer_unordered(IN_FLIGHT)
        .try_collect()
        .await?;

    let mut statuses = BTreeMap::new();
    for Answer { status, text } in &answers {
        let expected = status.is_success() || refusals.contains(&status.as_u16());
        ensure!(expected, "{title}: a replica answered {status} {text}");
        *statuses.entry(status.as_u16()).or_insert(0) += 1;
    }
    let tally: Vec<_> = statuses
        .iter()
        .map(|(status, times)| format!("{times} × HTTP {status}"))
        .collect();
    progress(title, started, &tally.join(", "));
    Ok(answers)
}

fn progress(title: &str, started: Instant, outcome: &str) {
    let seconds = started.elapsed().as_secs_f32();
    println!("  {title:<37}{seconds:>5.1} s   {outcome}");
}

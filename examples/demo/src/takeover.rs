//! Kills a replica that holds a lock, and watches another take over.

use std::pin::pin;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use reqwest::StatusCode;
use testbed::wait_until_async;

use crate::fleet::Fleet;
use crate::races::payment;

const ORDER: i64 = 42;

pub(crate) async fn run(fleet: &mut Fleet) -> Result<()> {
    println!("\nA crash");
    fleet.execute(&format!(
        "INSERT INTO orders (id, cents) VALUES ({ORDER}, 1999)"
    ))?;
    let request = payment(ORDER);

    let mut doomed = pin!(fleet.send(0, &request));
    tokio::select! {
        biased;
        () = fleet.vendor.stall_next_charge() => {}
        answer = &mut doomed => bail!("replica 1 answered {} before charging", answer?.status),
    }
    println!("  replica 1 holds order:{ORDER} and waits for the vendor");
    let status = fleet.send(1, &request).await?.status;
    ensure!(
        status == StatusCode::CONFLICT,
        "replica 2 answered {status}"
    );
    println!("  replica 2 answers {status}");

    let holder = fleet.processes.first_mut().context("no process to kill")?;
    holder.kill();
    let killed = Instant::now();
    println!(
        "  killed replica 1 (pid {}); retrying on replica 2 until the 10 s lease ends",
        holder.id()
    );

    let mut last = Ok(status);
    wait_until_async("replica 2 takes over", async || {
        last = fleet.send(1, &request).await.map(|answer| answer.status);
        !matches!(last, Ok(StatusCode::CONFLICT))
    })
    .await?;
    let status = last?;
    ensure!(status.is_success(), "replica 2 answered {status}");

    let charges = fleet.number(&format!(
        "SELECT count(*) FROM charges WHERE order_id = {ORDER}"
    ))?;
    ensure!(charges == 1, "order {ORDER} was charged {charges} times");
    let seconds = killed.elapsed().as_secs_f32();
    println!("  replica 2 took over after {seconds:.1} s, and the order was charged once");
    Ok(())
}

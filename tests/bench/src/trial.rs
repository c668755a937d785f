//! Runs a workload: each contender in turn, round after round, and the medians of their figures.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::call::{now, sleep_until};
use crate::child::{Child, Job};
use crate::contenders::Contender;
use crate::history::{Section, overlaps};
use crate::results::{Figures, Outcome};
use crate::stage::{Stage, Usage};
use crate::worker::Order;
use crate::workload::{Load, Workload};

/// Unmeasured calls first, which load scripts, open lazy connections and fill the queues.
const WARM_UP: Duration = Duration::from_millis(150);

pub async fn measure(
    stage: &Stage,
    workload: Workload,
    contenders: &[Contender],
    rounds: usize,
    length: Duration,
) -> Result<Outcome> {
    let mut runs = vec![Vec::new(); contenders.len()];
    for round in 0..rounds {
        // Each round starts with another contender, so that none always follows the same one.
        for index in (0..contenders.len()).map(|turn| (turn + round) % contenders.len()) {
            let contender = contenders[index];
            let label = format!("{} {}/{rounds} {contender}", workload.name, round + 1);
            let figures = run(stage, contender, contender.adapt(workload.load), length)
                .await
                .context(label.clone())?;
            eprintln!("{label:<38} {figures}");
            runs[index].push(figures);
        }
    }
    let medians = runs.iter().map(|runs| Figures::median(runs));
    Ok(Outcome {
        workload,
        rows: contenders.iter().copied().zip(medians).collect(),
    })
}

async fn run(stage: &Stage, contender: Contender, load: Load, length: Duration) -> Result<Figures> {
    stage.flush().await?;
    let mut workers = Vec::new();
    for process in 0..load.processes {
        let address = stage.address.clone();
        workers.push(
            Child::start(&Job::Work(Order {
                contender,
                load,
                address,
                process,
            }))
            .await?,
        );
    }
    for worker in &mut workers {
        worker.receive::<()>().await?;
    }

    let start = now() + WARM_UP.as_nanos() as u64;
    let stop = start + length.as_nanos() as u64;
    for worker in &mut workers {
        worker.send(&stop).await?;
    }
    // The window opens with the first reading, which may be late, so that both cover the same calls.
    sleep_until(start).await;
    let before = stage.usage().await?;
    let window = now()..stop;
    sleep_until(stop).await;
    let usage = stage.usage().await?.since(before);

    let mut history = Vec::new();
    for worker in &mut workers {
        history.extend(worker.receive::<Vec<Section>>().await?);
    }
    for worker in workers {
        worker.end().await?;
    }
    if load.keys.shared() > 0 {
        let overlaps = overlaps(&history, load.kind.holders());
        ensure!(
            overlaps == 0,
            "{overlaps} OVERLAPS in {} sections",
            history.len()
        );
    }
    figures(&history, window, usage)
}

fn figures(history: &[Section], window: Range<u64>, usage: Usage) -> Result<Figures> {
    let sections = history
        .iter()
        .filter(|section| window.contains(&section.span.left))
        .count();
    ensure!(
        sections > 0,
        "no section ended within the run; raise --seconds"
    );

    // Calls still waiting when the window closes count too: they are the starved ones.
    let mut waits: Vec<u64> = history
        .iter()
        .filter(|section| section.span.left >= window.start)
        .map(|section| section.span.entered - section.asked)
        .collect();
    waits.sort_unstable();
    let percentile = |percent: usize| waits[(waits.len() * percent).div_ceil(100) - 1] as f64 / 1e9;

    let sections = sections as f64;
    Ok(Figures {
        rate: sections / Duration::from_nanos(window.end - window.start).as_secs_f64(),
        p99_wait: percentile(99),
        worst_wait: percentile(100),
        redis_cpu: usage.cpu / sections,
        redis_reads: usage.reads / sections,
    })
}

//! `cargo xtask demo`: the same load on three replicas of the shop, without and with their locks.

mod fleet;
mod inspect;
mod races;
mod takeover;
mod vendor;

use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use lockrt::Locker;
use testbed::Server;

use crate::fleet::{Fleet, Locks};
use crate::races::Count;

/// Sends the same load to three replicas of the shop, without and with their locks.
#[derive(Parser)]
struct Args {
    /// Run the replicas in this process, on `Locker::in_memory()`.
    #[arg(long)]
    in_memory: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    // Dropping the demo ends its processes and removes their files.
    let outcome = tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
        outcome = demo(&args) => outcome,
    };
    if let Err(error) = outcome {
        eprintln!("The demo failed: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn demo(args: &Args) -> Result<()> {
    let redis = if args.in_memory {
        println!("No Redis: the three replicas run in this process, on Locker::in_memory().");
        lockrt::init(Locker::in_memory())?;
        None
    } else {
        let redis = Server::start()?;
        let program = testbed::install::server_binary()?;
        println!("Started {} on {}.", program.display(), redis.address());
        Some(redis)
    };

    println!("\nThree replicas without locks");
    let unlocked = races::run(&Fleet::start(redis.as_ref(), Locks::Off).await?).await?;
    println!("\nThree replicas with locks");
    let mut fleet = Fleet::start(redis.as_ref(), Locks::On).await?;
    let locked = races::run(&fleet).await?;

    print_table(&unlocked, &locked);
    for count in locked {
        ensure!(count.wrong == 0, "{} despite the locks", count.what);
    }

    if let Some(redis) = &redis {
        inspect::redis_holds_nothing_personal(redis)?;
        inspect::show_metrics(&fleet).await?;
        takeover::run(&mut fleet).await?;
    } else {
        println!("Left out without Redis: the look at its keys, the metrics and the crash.");
    }
    println!("\nThe locked run was correct.");
    Ok(())
}

fn print_table(unlocked: &[Count], locked: &[Count]) {
    println!("\n{:<34}{:>15}{:>12}", "", "without locks", "with locks");
    for (without, with) in unlocked.iter().zip(locked) {
        println!("{:<34}{:>15}{:>12}", with.what, without.wrong, with.wrong);
    }
    println!("Counted from the database; identity checks from the vendor's bill.\n");
}

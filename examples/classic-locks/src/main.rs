//! Breaks each classic Redis lock on a real server, and puts lockrt through the same schedule.
//! docs/classic-locks.md explains the table.

mod contender;
mod schedules;
mod schemes;
mod stage;

use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;

use crate::schedules::Outcome;
use crate::schemes::Scheme;
use crate::stage::Stage;

type Schedule = fn(&Stage) -> Result<Outcome>;

#[rustfmt::skip]
const CONTROLS: [(Scheme, &str, Schedule); 10] = [
    (Scheme::NoExpiry,        "crash while holding",    schedules::crash_while_holding),
    (Scheme::ExpireLater,     "crash while taking",     schedules::crash_while_taking),
    (Scheme::ConstantValue,   "late holder releases",   schedules::late_holder),
    (Scheme::GetThenDel,      "release is delayed",     schedules::delayed_release),
    (Scheme::NoRenewal,       "slow body",              schedules::slow_body),
    (Scheme::TimestampDel,    "racing takers",          schedules::racing_takers),
    (Scheme::TimestampGetset, "racing takers",          schedules::racing_takers),
    (Scheme::TimestampGetset, "skewed clock",           schedules::skewed_clock),
    (Scheme::Counter,         "crash while holding",    schedules::crash_while_holding),
    (Scheme::Counter,         "slow body",              schedules::slow_body),
];

/// Breaks each classic Redis lock, and puts lockrt through the same schedule.
#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(clap::Subcommand)]
enum Role {
    #[command(hide = true)]
    Contender(contender::Options),
}

fn main() -> Result<()> {
    if let Some(Role::Contender(options)) = Options::parse().role {
        return contender::run(&options);
    }
    testbed::install::server_binary()?;
    let trials = CONTROLS.map(|(scheme, name, schedule)| {
        let play = move |scheme: Scheme| {
            schedule(&Stage::new(scheme)?).with_context(|| format!("{}: {name}", scheme.title()))
        };
        thread::spawn(move || anyhow::Ok((play(scheme)?, play(Scheme::Lockrt)?)))
    });
    let results = trials.map(|trial| trial.join().map_err(|_| anyhow!("a schedule panicked"))?);

    println!("{:28}{:22}{:42}lockrt", "scheme", "schedule", "classic");
    let mut surprises = 0;
    for ((scheme, name, _), result) in CONTROLS.into_iter().zip(results) {
        let (classic, lockrt) = result?;
        println!(
            "{:28}{name:22}{:42}{lockrt}",
            scheme.title(),
            classic.to_string()
        );
        surprises += usize::from(classic == Outcome::Holds) + usize::from(lockrt != Outcome::Holds);
    }
    ensure!(
        surprises == 0,
        "every classic scheme must break, and lockrt must hold"
    );
    Ok(())
}

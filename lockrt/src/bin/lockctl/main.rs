//! Shows, breaks and takes lockrt's locks from a shell. docs/operations.md is its manual.

mod arguments;
mod commands;
mod exit;
mod json;
mod output;
#[cfg(unix)]
mod run;
mod text;

use std::process::ExitCode;

use clap::Parser;
use lockrt::Locker;

use self::arguments::{Arguments, Command};
use self::exit::Stop;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    execute(Arguments::parse())
        .await
        .map_or_else(Stop::report, |()| ExitCode::SUCCESS)
}

async fn execute(arguments: Arguments) -> Result<(), Stop> {
    let url = arguments.url.filter(|url| !url.is_empty()).ok_or_else(|| {
        let remedy = "name the server with --url or LOCKRT_URL, as in redis://HOST:6379";
        Stop::new(exit::USAGE, remedy)
    })?;
    let builder = Locker::builder(url).prefix(arguments.prefix);
    match arguments.command {
        Command::List(listing) => commands::list(&builder.connect().await?, &listing).await,
        Command::Watch { listing, interval } => {
            commands::watch(&builder.connect().await?, &listing, interval).await
        }
        Command::Show { key, json } => commands::show(&builder.connect().await?, &key, json).await,
        Command::Release { key, yes } => {
            commands::release(&builder.connect().await?, &key, yes).await
        }
        // A deployment that the locker cannot use is still worth examining.
        Command::Doctor { json } => commands::doctor(&builder.connect_lazy()?, json).await,
        #[cfg(unix)]
        Command::Run(job) => run::run(builder, &job).await,
    }
}

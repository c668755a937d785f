//! `cargo xtask`: makes sure of a server, then hands over to cargo.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use testbed::install::{self, RELEASES, SERVER_VARIABLE};

/// Each task uses the Redis or Valkey server that LOCKRT_TEST_SERVER names, else one on PATH,
/// else installs one under target/ through apt or conda-forge.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run three replicas of the sample service without and with their locks
    Demo,
    /// Run the workspace's tests and doctests with all features
    Test {
        /// Test against this release, installed from conda-forge under target/
        #[arg(long, value_parser = server_choices())]
        server: Option<String>,
        /// Passed to the test programs: name filters, --nocapture and the like
        #[arg(last = true)]
        args: Vec<OsString>,
    },
    /// Measure lockrt beside other lock crates
    Bench(Forwarded),
    /// Check the guarantees while workers, links and servers fail
    Chaos(Forwarded),
}

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct Forwarded {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Demo => demo(),
        Task::Test { server: None, args } => hand_over(&mut tests(&args)),
        Task::Test {
            server: Some(choice),
            args,
        } => test_releases(&choice, &args),
        Task::Bench(Forwarded { args }) => hand_over(
            cargo(&[
                "run",
                "--release",
                "--manifest-path",
                "tests/bench/Cargo.toml",
            ])
            .args(["--target-dir", "target/bench", "--"])
            .args(args),
        ),
        Task::Chaos(Forwarded { args }) => {
            hand_over(cargo(&["run", "--package", "chaos", "--"]).args(args))
        }
    }
}

fn demo() -> Result<()> {
    // Only the lack of a server leads to the fall-back. A misnamed one is an error.
    install::named_server()?;
    let mut demo = cargo(&["run", "--quiet", "--package", "demo", "--"]);
    match install::server_binary() {
        Ok(server) => demo.env(SERVER_VARIABLE, server),
        Err(error) => {
            eprintln!("{error:#}");
            demo.arg("--in-memory")
        }
    };
    let built = cargo(&["build", "--package", "shop", "--package", "demo"]).status()?;
    ensure!(built.success(), "the demo did not build");
    Err(demo.exec()).context("cannot run cargo")
}

fn server_choices() -> Vec<&'static str> {
    RELEASES
        .iter()
        .map(|release| release.name)
        .chain(["all"])
        .collect()
}

fn test_releases(choice: &str, args: &[OsString]) -> Result<()> {
    let mut failed = Vec::new();
    for release in RELEASES
        .iter()
        .filter(|release| ["all", release.name].contains(&choice))
    {
        let server = release.install()?;
        eprintln!("Testing on {}", release.name);
        if !tests(args).env(SERVER_VARIABLE, server).status()?.success() {
            failed.push(release.name);
        }
    }
    ensure!(failed.is_empty(), "tests failed on {}", failed.join(", "));
    Ok(())
}

fn tests(args: &[OsString]) -> Command {
    let mut tests = cargo(&[
        "test",
        "--workspace",
        "--all-features",
        "--no-fail-fast",
        "--",
    ]);
    tests.args(args);
    tests
}

/// Replaces this process, so that signals and the exit status need no forwarding.
fn hand_over(command: &mut Command) -> Result<()> {
    let server = install::server_binary()?;
    eprintln!("Using {}", server.display());
    Err(command.env(SERVER_VARIABLE, server).exec()).context("cannot run cargo")
}

fn cargo(args: &[&str]) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))
        .args(args);
    // `cargo run` set these for the xtask. Some build scripts watch them, and would run again
    // whenever one switches between the xtask and plain cargo.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

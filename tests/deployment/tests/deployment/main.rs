//! lockrt on the deployments of `docs/deployment.md`, and across their failures.
//!
//! These tests mostly wait for servers to notice something, so more of them run at once than there
//! are cores. That is what the harness of their own is for.

use libtest_mimic::{Arguments, Trial};

/// The module's tests. One that is left out is reported as dead code.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        pub(crate) fn trials() -> Vec<libtest_mimic::Trial> {
            vec![$(crate::trial(concat!(module_path!(), "::", stringify!($test)), $test)),*]
        }
    };
}

mod access;
mod cluster;
mod memory;
mod quorum;
mod replicas;
mod restricted;
mod sentinel;
mod support;
mod tls;

const TESTS_AT_ONCE: usize = 8;

fn main() -> std::process::ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(TESTS_AT_ONCE);
    support::log::capture();
    let modules = [
        replicas::trials,
        sentinel::trials,
        cluster::trials,
        quorum::trials,
        restricted::trials,
        memory::trials,
        access::trials,
        tls::trials,
    ];
    libtest_mimic::run(
        &arguments,
        modules.iter().flat_map(|trials| trials()).collect(),
    )
    .exit_code()
}

fn trial(path: &str, test: impl AsyncFnOnce() -> anyhow::Result<()> + Send + 'static) -> Trial {
    Trial::test(path.trim_start_matches("deployment::"), || {
        // The test bed blocks the test's own thread, so spawned tasks get another.
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let outcome = runtime
            .worker_threads(1)
            .enable_all()
            .build()?
            .block_on(test());
        outcome.map_err(|error| format!("{error:?}").into())
    })
}

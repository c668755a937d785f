//! Finds the server program.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// The program named by `LOCKRT_TEST_SERVER`, or else a Redis or Valkey server on `PATH`.
pub fn server_binary() -> Result<PathBuf> {
    if let Some(named) = env::var_os("LOCKRT_TEST_SERVER") {
        return Ok(named.into());
    }
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .flat_map(|dir| ["redis-server", "valkey-server"].map(|name| dir.join(name)))
        .find(|candidate| candidate.is_file())
        .context("no redis-server or valkey-server on PATH; name one in LOCKRT_TEST_SERVER")
}

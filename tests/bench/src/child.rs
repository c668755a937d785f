//! Copies of this program that do the measured work, and the messages exchanged with them.

use std::io::{Read, Write};
use std::process::Stdio;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::{scale, worker};

/// The first message to a child.
#[derive(Serialize, Deserialize)]
pub enum Job {
    Work(worker::Order),
    Probe(scale::Order),
}

/// The parent's end. Dropping it kills the process.
///
/// The test bed's `Process` talks in lines of text, too slow for a history of a million calls.
pub struct Child(tokio::process::Child);

impl Child {
    pub async fn start(job: &Job) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("--child")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let mut child = Self(command.spawn().context("cannot start a worker process")?);
        child.send(job).await?;
        Ok(child)
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let pipe = self.0.stdin.as_mut().context("no pipe to the worker")?;
        Ok(pipe.write_all(&frame(message)?).await?)
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let pipe = self.0.stdout.as_mut().context("no pipe from the worker")?;
        let length = pipe.read_u64().await.context("a worker process failed")?;
        let mut bytes = vec![0; length as usize];
        pipe.read_exact(&mut bytes).await?;
        Ok(postcard::from_bytes(&bytes)?)
    }

    /// Returns once the process is gone, so that it takes no CPU from the next run.
    pub async fn end(mut self) -> Result<()> {
        Ok(self.0.kill().await?)
    }
}

/// The `main` of a child.
pub fn serve() -> Result<()> {
    match from_parent()? {
        Job::Work(order) => worker::run(&order),
        Job::Probe(order) => to_parent(&scale::run(&order)?),
    }
}

pub fn to_parent(message: &impl Serialize) -> Result<()> {
    let mut pipe = std::io::stdout();
    pipe.write_all(&frame(message)?)?;
    Ok(pipe.flush()?)
}

pub fn from_parent<T: DeserializeOwned>() -> Result<T> {
    let mut pipe = std::io::stdin();
    let mut length = [0; 8];
    pipe.read_exact(&mut length)
        .context("the parent process is gone")?;
    let mut bytes = vec![0; u64::from_be_bytes(length) as usize];
    pipe.read_exact(&mut bytes)?;
    Ok(postcard::from_bytes(&bytes)?)
}

fn frame(message: &impl Serialize) -> Result<Vec<u8>> {
    let bytes = postcard::to_stdvec(message)?;
    Ok([&(bytes.len() as u64).to_be_bytes(), bytes.as_slice()].concat())
}

//! The signals that are meant for the command.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use nix::sys::signal::Signal::{self, *};
use tokio::signal::unix::{self, SignalKind};

const FORWARDED: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

pub(super) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub(super) fn listen() -> io::Result<Self> {
        let ignored = ignored_at_start();
        let heeded = FORWARDED
            .into_iter()
            .filter(|&signal| ignored >> (signal as i32 - 1) & 1 == 0);
        let streams = heeded.map(|signal| Ok((signal, catch(signal)?)));
        streams.collect::<io::Result<_>>().map(Self)
    }

    pub(super) async fn next(&mut self) -> Signal {
        poll_fn(|cx| {
            let mut streams = self.0.iter_mut();
            let caught = streams
                .find_map(|(signal, stream)| stream.poll_recv(cx).is_ready().then_some(*signal));
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// A suspended lockctl could neither renew the lock nor stop the command.
pub(super) fn refuse_suspension() -> io::Result<()> {
    // Tokio's handler outlives the stream, and unlike ignoring it is not passed on to the command.
    [SIGTSTP, SIGTTIN]
        .into_iter()
        .try_for_each(|signal| catch(signal).map(drop))
}

pub(super) fn catch(signal: Signal) -> io::Result<unix::Signal> {
    unix::signal(SignalKind::from_raw(signal as i32))
}

/// A mask of the signals that `nohup` or the like has turned off, where the system tells.
fn ignored_at_start() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .unwrap_or(0)
}

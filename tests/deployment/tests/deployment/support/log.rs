//! What every locker in this process has warned about.

use std::io;
use std::sync::Mutex;

use testbed::Server;

static LOG: Mutex<String> = Mutex::new(String::new());

struct Writer;

impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock()
            .unwrap()
            .push_str(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn capture() {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(|| Writer)
        .init();
}

/// How many warnings about `server` contain `word`.
pub(crate) fn warnings(server: &Server, word: &str) -> usize {
    let (log, address) = (LOG.lock().unwrap(), server.address());
    log.lines()
        .filter(|line| line.contains(&address) && line.contains(word))
        .count()
}

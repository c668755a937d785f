//! Moves one connection's bytes. Each lane has a thread that reads and one that delivers, so that
//! bytes keep arriving while earlier ones sit out their delay.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Instant;

use super::state::{REPLIES, REQUESTS, Shared};

const CHUNK_BYTES: usize = 64 * 1024;
const CHUNKS_UNDER_WAY: usize = 4096;

struct Chunk {
    bytes: Vec<u8>,
    due: Instant,
}

pub(super) fn open(client: TcpStream, target: u16, shared: &Arc<Shared>) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, target))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (client, server) = (Arc::new(client), Arc::new(server));
    let id = shared.lock().add([client.clone(), server.clone()]);
    for (lane, from, to) in [
        (REQUESTS, client.clone(), server.clone()),
        (REPLIES, server, client),
    ] {
        let (sender, chunks) = mpsc::sync_channel(CHUNKS_UNDER_WAY);
        let reader = Pump {
            shared: shared.clone(),
            id,
            lane,
        };
        let writer = reader.clone();
        thread::spawn(move || reader.read(&from, &sender));
        thread::spawn(move || writer.deliver(&to, &chunks));
    }
    Ok(())
}

#[derive(Clone)]
struct Pump {
    shared: Arc<Shared>,
    id: u64,
    lane: usize,
}

impl Pump {
    fn read(&self, mut from: &TcpStream, chunks: &SyncSender<Chunk>) {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let bytes = match from.read(&mut buffer) {
                Ok(length @ 1..) => &buffer[..length],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                _ => return,
            };
            let arrival = Instant::now();
            let Some(delay) = self.shared.lock().admit(self.id, self.lane, bytes) else {
                return;
            };
            if chunks
                .send(Chunk {
                    bytes: bytes.to_vec(),
                    due: arrival + delay,
                })
                .is_err()
            {
                return;
            }
        }
    }

    fn deliver(&self, mut to: &TcpStream, chunks: &Receiver<Chunk>) {
        // Linux lets a sleep overrun by 50 µs by default, a tenth of a benchmark's delay.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_timerslack(1);
        for chunk in chunks {
            thread::sleep(chunk.due.saturating_duration_since(Instant::now()));
            if !self.shared.await_passage(self.id, self.lane) || to.write_all(&chunk.bytes).is_err()
            {
                break;
            }
        }
        // A frozen lane holds back the news of a closed connection too.
        self.shared.await_passage(self.id, self.lane);
        self.shared
            .update(|state| drop(state.links.remove(&self.id)));
    }
}

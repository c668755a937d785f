//! Each worker's file of events, one to a line. A line is written at once, so it survives SIGKILL.
//!
//! ```text
//! enter START KIND KEY,KEY ACCESS TTL KEPT_UNTIL
//! leave START RESUMED END
//! error TEXT
//! ```

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use checker::{Access, Hold, Nanos};

pub(crate) struct Writer(File);

impl Writer {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Ok(Self(File::options().append(true).open(path)?))
    }

    pub(crate) fn enter(&self, kind: &str, hold: &Hold) {
        let (start, keys, ttl, kept) = (hold.start, hold.keys.join(","), hold.ttl, hold.kept_until);
        let access = match hold.access {
            Access::Exclusive => "write",
            Access::Read => "read",
            Access::Permit(permits) => &permits.to_string(),
        };
        self.append(&format!(
            "enter {start} {kind} {keys} {access} {ttl} {kept}\n"
        ));
    }

    pub(crate) fn leave(&self, hold: &Hold) {
        self.append(&format!(
            "leave {} {} {}\n",
            hold.start, hold.resumed, hold.end
        ));
    }

    pub(crate) fn error(&self, text: &str) {
        self.append(&format!("error {}\n", text.escape_debug()));
    }

    fn append(&self, line: &str) {
        if let Err(error) = (&self.0).write_all(line.as_bytes()) {
            // A history with a gap must not pass.
            eprintln!("cannot write the journal: {error}");
            std::process::exit(1);
        }
    }
}

/// Follows the journals of a crew while they grow.
#[derive(Default)]
pub(crate) struct Reader {
    /// Each worker's file, and the part of a line that has been read from it.
    files: Vec<(BufReader<File>, String)>,
    /// Where in `holds` the unfinished ones are, by worker and start.
    open: HashMap<(usize, Nanos), usize>,
    pub(crate) holds: Vec<Hold>,
    pub(crate) grants_by_kind: BTreeMap<String, usize>,
    pub(crate) errors: Vec<String>,
}

impl Reader {
    /// Creates the next worker's journal.
    pub(crate) fn add(&mut self, path: &Path) -> Result<()> {
        File::create(path)?;
        self.files
            .push((BufReader::new(File::open(path)?), String::new()));
        Ok(())
    }

    pub(crate) fn catch_up(&mut self) -> Result<()> {
        for worker in 0..self.files.len() {
            while let Some(line) = self.next_line(worker)? {
                self.apply(worker, line.trim_end())
                    .with_context(|| format!("bad line from worker {worker}: {line:?}"))?;
            }
        }
        Ok(())
    }

    /// The bodies of a killed worker count as running up to the moment of its death.
    pub(crate) fn bury(&mut self, worker: usize, died: Nanos) -> Result<()> {
        self.catch_up()?;
        // The kill can cut a write short where it crosses a page of the file.
        self.files[worker].1.clear();
        for (_, index) in self.open.extract_if(|&(owner, _), _| owner == worker) {
            let hold = &mut self.holds[index];
            hold.end = hold.start.max(died);
            hold.resumed = hold.end;
        }
        Ok(())
    }

    fn next_line(&mut self, worker: usize) -> Result<Option<String>> {
        let (file, line) = &mut self.files[worker];
        file.read_line(line)?;
        Ok(line.ends_with('\n').then(|| std::mem::take(line)))
    }

    fn apply(&mut self, worker: usize, line: &str) -> Result<()> {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["enter", start, kind, keys, access, ttl, kept_until] => {
                let start = start.parse()?;
                self.open.insert((worker, start), self.holds.len());
                *self.grants_by_kind.entry(kind.into()).or_default() += 1;
                self.holds.push(Hold {
                    worker,
                    keys: keys.split(',').map(String::from).collect(),
                    access: match access {
                        "write" => Access::Exclusive,
                        "read" => Access::Read,
                        permits => Access::Permit(permits.parse()?),
                    },
                    ttl: ttl.parse()?,
                    start,
                    resumed: start,
                    end: start,
                    kept_until: kept_until.parse()?,
                });
            }
            ["leave", start, resumed, end] => {
                let index = self.open.remove(&(worker, start.parse()?));
                let hold = &mut self.holds[index.context("it never entered")?];
                (hold.resumed, hold.end) = (resumed.parse()?, end.parse()?);
            }
            ["error", ref text @ ..] => self
                .errors
                .push(format!("worker {worker}: {}", text.join(" "))),
            _ => bail!("unknown event"),
        }
        Ok(())
    }
}

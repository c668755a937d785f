//! A shared result as it is stored: `lockrt:r1 <run> <spent> <bounds>\n`, then MessagePack.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

const MARK: &str = "lockrt:r1 ";
/// The mark and the run's 32 digits. `result.lua` has the same figure.
pub(super) const IDENTITY_BYTES: usize = 42;
const MAX_RESULT_BYTES: usize = 16 << 20;

/// Any bytes will do: what is not a record of this version is never served.
#[derive(Clone)]
pub(super) struct Record(pub(super) Arc<[u8]>);

impl Record {
    /// Once the key has `spent_ms` or less to live, the result is only for callers that waited for it.
    pub(super) fn encode(
        value: &impl Serialize,
        spent_ms: u64,
        bounds: &str,
    ) -> Result<Self, String> {
        let mut bytes = format!("{} {spent_ms} {bounds}\n", new_identity()?).into_bytes();
        let header = bytes.len();
        rmp_serde::encode::write_named(&mut bytes, value)
            .map_err(|error| format!("the result cannot be serialized: {error}"))?;
        match bytes.len() - header {
            size if size > MAX_RESULT_BYTES => Err(format!(
                "the result has {size} bytes, and at most 16 MiB can be shared"
            )),
            _ => Ok(Self(bytes.into())),
        }
    }

    /// What an invalidation leaves behind: an identity, and no value.
    pub(super) fn blank() -> Result<Self, String> {
        Ok(Self(new_identity()?.into_bytes().into()))
    }

    /// Tells the result of one run from that of any other.
    pub(super) fn identity(&self) -> &[u8] {
        &self.0[..self.0.len().min(IDENTITY_BYTES)]
    }

    pub(super) fn is_kept(&self, life_ms: Option<u64>) -> bool {
        self.parts()
            .zip(life_ms)
            .is_some_and(|((spent_ms, ..), life_ms)| life_ms > spent_ms)
    }

    /// `None` if the value was made for other placeholder values, or no longer fits `T`.
    pub(super) fn decode<T: DeserializeOwned>(&self, bounds: &str) -> Option<T> {
        let (_, theirs, body) = self.parts()?;
        (theirs == bounds).then(|| rmp_serde::from_slice(body).ok())?
    }

    fn parts(&self) -> Option<(u64, &str, &[u8])> {
        let end = self.0.iter().position(|&byte| byte == b'\n')?;
        let header = std::str::from_utf8(&self.0[..end])
            .ok()?
            .strip_prefix(MARK)?;
        let mut fields = header.splitn(3, ' ').skip(1);
        Some((
            fields.next()?.parse().ok()?,
            fields.next()?,
            &self.0[end + 1..],
        ))
    }
}

fn new_identity() -> Result<String, String> {
    let mut run = [0; 16];
    getrandom::fill(&mut run).map_err(|error| format!("no source of randomness: {error}"))?;
    Ok(format!("{MARK}{:032x}", u128::from_be_bytes(run)))
}

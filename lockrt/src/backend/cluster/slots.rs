//! Which slot a key is in, and which node has that slot.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use redis::Value;

use crate::backend::address::Address;

pub(super) const SLOTS: usize = 16384;

pub(super) fn slot_of(key: &str) -> usize {
    let tag = key
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'))
        .map(|(tag, _)| tag);
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    usize::from(crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes())) % SLOTS
}

/// The smallest number that, as a hash tag, leads to `slot`.
pub(super) fn tag_for(slot: usize) -> u32 {
    /// Every slot has a tag below this.
    const TAGS: u32 = 109_758;
    static BY_SLOT: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let mut tags = vec![0; SLOTS];
        for tag in (0..TAGS).rev() {
            tags[slot_of(itoa::Buffer::new().format(tag))] = tag;
        }
        tags
    });
    BY_SLOT[slot]
}

/// One entry of `CLUSTER SLOTS`.
pub(super) struct Range {
    pub(super) slots: RangeInclusive<usize>,
    pub(super) primary: Address,
    pub(super) replicas: Vec<Address>,
}

pub(super) fn parse_ranges(answer: &[Value], asked: &Address) -> Vec<Range> {
    let node = |node: &Value| match node.as_sequence()? {
        [Value::BulkString(host), Value::Int(port), ..] => address(
            std::str::from_utf8(host).ok()?,
            (*port).try_into().ok()?,
            asked,
        ),
        [Value::Nil, Value::Int(port), ..] => address("", (*port).try_into().ok()?, asked),
        _ => None,
    };
    let range = |range: &Value| match range.as_sequence()? {
        [Value::Int(first), Value::Int(last), primary, replicas @ ..] => Some(Range {
            slots: usize::try_from(*first).ok()?..=usize::try_from(*last).ok()?.min(SLOTS - 1),
            primary: node(primary)?,
            replicas: replicas.iter().filter_map(node).collect(),
        }),
        _ => None,
    };
    answer.iter().filter_map(range).collect()
}

/// Reads the `<slot> <host>:<port>` of a redirection.
pub(super) fn parse_redirect(detail: &str, asked: &Address) -> Option<(usize, Address)> {
    let (slot, node) = detail.split_once(' ')?;
    let (host, port) = node.rsplit_once(':')?;
    Some((
        slot.parse().ok().filter(|&slot| slot < SLOTS)?,
        address(host, port.parse().ok()?, asked)?,
    ))
}

/// An empty host stands for that of the node that was asked.
fn address(host: &str, port: u16, asked: &Address) -> Option<Address> {
    match (host, asked) {
        ("", Address::Tcp(host, _)) => Some(Address::tcp(host, port)),
        ("" | "?", _) => None,
        _ => Some(Address::tcp(host, port)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_in_the_slots_that_redis_gives_them() {
        assert_eq!(slot_of("123456789"), 12739);
        assert_eq!(slot_of("a{123456789}b{c}"), 12739);
        assert_ne!(slot_of("{}{123456789}"), 12739);
    }

    #[test]
    fn every_slot_has_a_tag() {
        assert!((0..SLOTS).all(|slot| slot_of(&format!("x{{{}}}", tag_for(slot))) == slot));
    }
}

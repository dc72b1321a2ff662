//! Decodes requests, refusing first whatever is too deep or too large to decode safely.

use std::io::Read;

use bytes::Bytes;
use firesteel_plan::MAX_DEPTH;
use firesteel_types::{Result, bail, error};
use prost::Message;
use prost::encoding::decode_varint;

use crate::proto::plan::OpType;
use crate::proto::plan::compressed_operation::OpType as Compressed;
use crate::proto::{self, Relation};

pub(crate) const MAX_MESSAGE_BYTES: usize = 512 << 20;

/// A node of a plan is two messages deep, and a request wraps it in a few more.
const MAX_MESSAGE_DEPTH: usize = 2 * MAX_DEPTH + 16;

pub(crate) fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    if is_too_deep(&bytes) {
        bail!(
            Analysis,
            "FAILED_TO_PARSE_TOO_COMPLEX",
            "The plan is nested more than {MAX_DEPTH} deep. Split it into steps."
        );
    }
    M::decode(bytes).map_err(|cause| error!(IllegalArgument, "CONNECT_INVALID_PLAN.CANNOT_PARSE", "{cause}"))
}

/// Without a schema, any field with a length is taken for a message until it proves not to be one, so the depth found
/// is never less than the decoder's. Each byte is read once.
fn is_too_deep(bytes: &[u8]) -> bool {
    // What is left of each open message, and how many groups are open in it.
    let (mut open, mut depth) = (vec![(bytes, 0_usize)], 1);
    while let Some((rest, groups)) = open.last_mut() {
        let skip = |rest: &mut &[u8], count| rest.split_off(..count).map(drop);
        let mut inner = None;
        let well_formed = match decode_varint(rest).map(|key| key & 7) {
            Ok(0) => decode_varint(rest).ok().map(drop),
            Ok(1) => skip(rest, 8),
            Ok(2) => decode_varint(rest)
                .ok()
                .and_then(|length| rest.split_off(..length as usize))
                .map(|field| inner = Some(field)),
            Ok(3) => {
                Some((*groups, depth)).map(|(open_groups, before)| (*groups, depth) = (open_groups + 1, before + 1))
            }
            Ok(4) => groups.checked_sub(1).map(|fewer| (*groups, depth) = (fewer, depth - 1)),
            Ok(5) => skip(rest, 4),
            _ => None,
        };
        if well_formed.is_none() {
            depth -= 1 + *groups;
            open.pop();
        } else if let Some(field) = inner {
            open.push((field, 0));
            depth += 1;
        }
        if depth > MAX_MESSAGE_DEPTH {
            return true;
        }
    }
    false
}

/// A part that the protocol leaves optional but the request cannot do without.
pub(crate) fn required<T>(part: Option<T>, name: &str) -> Result<T> {
    part.ok_or_else(|| {
        error!(
            IllegalArgument,
            "CONNECT_INVALID_PLAN.FIELD_CANNOT_BE_EMPTY", "The request has no {name} that Firesteel knows."
        )
    })
}

pub(crate) enum Work {
    Query(Box<Relation>),
    Command(Box<proto::Command>),
}

/// What a plan asks for, decompressed.
pub(crate) fn work(plan: Option<proto::Plan>) -> Result<Work> {
    let packed = match required(plan.and_then(|plan| plan.op_type), "plan")? {
        OpType::Root(relation) => return Ok(Work::Query(Box::new(relation))),
        OpType::Command(command) => return Ok(Work::Command(Box::new(command))),
        OpType::CompressedOperation(packed) => packed,
    };
    let mut bytes = Vec::new();
    zstd::Decoder::new(packed.data.as_ref())
        .and_then(|decoder| decoder.take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| error!(IllegalArgument, "CONNECT_INVALID_PLAN.CANNOT_PARSE", "{cause}"))?;
    if bytes.len() > MAX_MESSAGE_BYTES {
        bail!(
            IllegalArgument,
            "CONNECT_INVALID_PLAN.PLAN_SIZE_LARGER_THAN_MAX",
            "The plan is over {MAX_MESSAGE_BYTES} bytes."
        );
    }
    match packed.op_type() {
        Compressed::Command => decode(bytes.into()).map(Work::Command),
        _ => decode(bytes.into()).map(Work::Query),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nested(levels: usize) -> Vec<u8> {
        (0..levels).fold(Vec::new(), |inner, _| {
            let mut outer = Vec::new();
            prost::encoding::bytes::encode(1, &inner, &mut outer);
            outer
        })
    }

    #[test]
    fn depth_counts_messages_and_groups() {
        assert!(!is_too_deep(&nested(MAX_MESSAGE_DEPTH - 1)));
        assert!(is_too_deep(&nested(MAX_MESSAGE_DEPTH)));
        assert!(is_too_deep(&[0x0B; 10_000]));
        assert!(!is_too_deep(&[0x0B, 0x0C].repeat(10_000)));
    }
}

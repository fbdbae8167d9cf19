//! Gathering messages of any length through an engine that gathers equal ones.

use crate::Result;

/// The first round carries a message's length and this much of it.
const HEAD: usize = 1016;
const LENGTH: usize = size_of::<u64>();

/// `gather(mine, all)` fills `all` with each rank's `mine`. Short messages need it once.
#[cfg_attr(
    not(any(feature = "gloo", feature = "mpi")),
    expect(dead_code, reason = "the other engines gather any lengths")
)]
pub(crate) fn uneven(
    world_size: usize,
    message: &[u8],
    gather: impl Fn(&[u8], &mut [u8]) -> Result<()>,
) -> Result<Vec<Vec<u8>>> {
    let round = |mut mine: Vec<u8>, width: usize| {
        mine.resize(width, 0);
        let mut all = vec![0; width * world_size];
        gather(&mine, &mut all).map(|()| all)
    };
    let (head, tail) = message.split_at(message.len().min(HEAD));
    let length = (message.len() as u64).to_le_bytes();
    let heads = round([&length, head].concat(), LENGTH + HEAD)?;
    let (lengths, mut messages): (Vec<_>, Vec<_>) = heads
        .chunks(LENGTH + HEAD)
        .filter_map(<[u8]>::split_first_chunk)
        .map(|(&length, head)| (u64::from_le_bytes(length) as usize, head.to_vec()))
        .unzip();
    if let Some(longest) = lengths.iter().max().filter(|&&longest| longest > HEAD) {
        let tails = round(tail.to_vec(), longest - HEAD)?;
        for (message, tail) in messages.iter_mut().zip(tails.chunks(longest - HEAD)) {
            message.extend(tail);
        }
    }
    for (message, length) in messages.iter_mut().zip(lengths) {
        message.truncate(length);
    }
    Ok(messages)
}

/// Several messages as one.
pub(crate) fn pack<'a>(messages: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut packed = Vec::new();
    for message in messages {
        packed.extend((message.len() as u64).to_le_bytes());
        packed.extend(message);
    }
    packed
}

/// The messages that [`pack`] was given, or `None` for other bytes.
pub(crate) fn unpack(mut packed: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut messages = Vec::new();
    while !packed.is_empty() {
        let (&length, rest) = packed.split_first_chunk()?;
        let length = usize::try_from(u64::from_le_bytes(length)).ok()?;
        let (message, rest) = rest.split_at_checked(length)?;
        messages.push(message.to_vec());
        packed = rest;
    }
    Some(messages)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::same_cases())]

        #[test]
        fn packed_messages_come_back(messages: Vec<Vec<u8>>) {
            prop_assert_eq!(unpack(&pack(messages.iter().map(Vec::as_slice))), Some(messages));
        }

        #[test]
        fn a_cut_message_is_refused(message: Vec<u8>, cut: prop::sample::Index) {
            let packed = pack([message.as_slice()]);
            prop_assert_eq!(unpack(&packed[..=cut.index(packed.len() - 1)]), None);
        }
    }
}

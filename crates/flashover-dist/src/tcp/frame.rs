//! What neighbours send each other.

use std::io::{self, ErrorKind, Read};

/// The most bytes in a frame. A rank passes one piece on while the next arrives.
pub(super) const PIECE: usize = 1 << 18;

/// A call's operation, root and length, which must be the same on every rank.
pub(super) type Signature = [u64; 3];

/// A header and its body.
pub(super) type Frame = (Header, Vec<u8>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Header {
    /// The body is a piece of a call's data.
    Data { tag: u32, signature: Signature },
    /// The sender is in a call, where it waits for another rank.
    Waiting { tag: u32 },
    /// The body says why the job has failed. Nothing follows.
    Failure,
}

impl Header {
    /// The whole frame: six little-endian words, and then `body`.
    pub(super) fn encode(self, body: &[u8]) -> Vec<u8> {
        let (kind, tag, [a, b, c]) = match self {
            Self::Data { tag, signature } => (0, tag, signature),
            Self::Waiting { tag } => (1, tag, [0; 3]),
            Self::Failure => (2, 0, [0; 3]),
        };
        let words = [kind, tag.into(), a, b, c, body.len() as u64].map(u64::to_le_bytes);
        [words.as_flattened(), body].concat()
    }
}

/// Waits for the next frame.
pub(super) fn read(stream: &mut impl Read) -> io::Result<Frame> {
    let mut words = [[0; 8]; 6];
    stream.read_exact(words.as_flattened_mut())?;
    let [kind, tag, signature @ .., length] = words.map(u64::from_le_bytes);
    let header = match (kind, u32::try_from(tag), length <= PIECE as u64) {
        (0, Ok(tag), true) => Header::Data { tag, signature },
        (1, Ok(tag), true) => Header::Waiting { tag },
        (2, _, true) => Header::Failure,
        _ => return Err(ErrorKind::InvalidData.into()),
    };
    let mut body = vec![0; length as usize];
    stream.read_exact(&mut body).map(|()| (header, body))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_that_is_too_long_cut_or_unknown_is_refused() {
        let error = |mut bytes: &[u8]| read(&mut bytes).unwrap_err().kind();
        let frame = |length| Header::Failure.encode(&vec![0; length]);
        assert_eq!(read(&mut &*frame(PIECE)).unwrap().1.len(), PIECE);
        assert_eq!(error(&frame(PIECE + 1)), ErrorKind::InvalidData);
        assert_eq!(error(&frame(9)[..50]), ErrorKind::UnexpectedEof);
        assert_eq!(
            error(&[&[3], &frame(0)[1..]].concat()),
            ErrorKind::InvalidData
        );
    }
}

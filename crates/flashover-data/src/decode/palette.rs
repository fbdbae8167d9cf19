//! TIFFs with a palette of 256 colours, which the `image` crate refuses.
//!
//! Marked as grey, such a file decodes to its indices.

const BITS_PER_SAMPLE: usize = 258;
const PHOTOMETRIC: usize = 262;
const COLOR_MAP: usize = 320;
const GREY: u8 = 1;
const PALETTE: usize = 3;

pub(super) struct AsGrey {
    pub file: Vec<u8>,
    pub colours: Vec<[u8; 3]>,
}

/// `None` for any other TIFF.
pub(super) fn as_grey(file: &[u8]) -> Option<AsGrey> {
    let is_big_endian = file.starts_with(b"MM");
    let number = |at: usize, len: usize| {
        let bytes = file.get(at..)?.get(..len)?.iter();
        let push = |number: usize, &byte: &u8| number << 8 | usize::from(byte);
        Some(if is_big_endian {
            bytes.fold(0, push)
        } else {
            bytes.rfold(0, push)
        })
    };
    let directory = number(4, 4)?;
    let entries = (0..number(directory, 2)?).map(|entry| directory + 2 + 12 * entry);
    // An entry is a tag, a type, a count, and then the value or its offset.
    let value_of = |tag| {
        Some(
            entries
                .clone()
                .find(|&entry| number(entry, 2) == Some(tag))?
                + 8,
        )
    };

    let photometric = value_of(PHOTOMETRIC)?;
    if number(photometric, 2)? != PALETTE || number(value_of(BITS_PER_SAMPLE)?, 2)? != 8 {
        return None;
    }
    // All the reds, then the greens, then the blues, in 16 bits.
    let map = number(value_of(COLOR_MAP)?, 4)?;
    let level = |place: usize| Some((number(map + 2 * place, 2)? >> 8) as u8);
    let colour = |index| Some([level(index)?, level(256 + index)?, level(512 + index)?]);
    let colours = (0..256).map(colour).collect::<Option<_>>()?;
    let mut file = file.to_vec();
    file[photometric + usize::from(is_big_endian)] = GREY;
    Some(AsGrey { file, colours })
}

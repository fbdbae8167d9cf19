//! Black and white rows in the codes of fax machines (ITU-T T.4 and T.6).
//!
//! A row is held as its *changes*: the columns at which the colour flips, starting from white.

use fax::BitReader;
use fax::maps::{Mode, black, mode, white};

use super::compression::Shape;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fax {
    /// Each row is its runs, and starts on a byte.
    RunLengths,
    /// Each row follows an end-of-line code. In 2D, a bit tells if it refers to the row above.
    Group3 { is_2d: bool },
    /// Each row refers to the row above.
    Group4,
}

/// The packed rows, with black as 1. `None` if the codes are damaged or end early.
pub(super) fn expand(data: &[u8], kind: Fax, shape: Shape) -> Option<Vec<u8>> {
    // The tables look further ahead than a short last code reaches.
    let data = [data, &[0; 4]].concat();
    let mut bits = fax::slice_reader(&data);
    let (mut rows, mut above) = (vec![0; shape.rows * shape.row_len()], Vec::new());
    for row in rows.chunks_exact_mut(shape.row_len()) {
        let is_relative = match kind {
            Fax::RunLengths => {
                bits.consume(bits.bits_to_byte_boundary()).ok()?;
                false
            }
            Fax::Group3 { is_2d } => {
                pass_end_of_line(&mut bits)?;
                is_2d && !bit(&mut bits)?
            }
            Fax::Group4 => true,
        };
        above = if is_relative {
            relative_row(&mut bits, &above, shape.width)?
        } else {
            plain_row(&mut bits, shape.width)?
        };
        for run in above.chunks(2) {
            let end = run.get(1).map_or(shape.width, |&end| end.min(shape.width));
            (run[0]..end).for_each(|x| row[x / 8] |= 0x80 >> (x % 8));
        }
    }
    Some(rows)
}

fn bit(bits: &mut impl BitReader) -> Option<bool> {
    let bit = bits.peek(1)?;
    bits.consume(1).ok()?;
    Some(bit == 1)
}

/// The code is eleven zeros or more, and then a one.
fn pass_end_of_line(bits: &mut impl BitReader) -> Option<()> {
    while bits.peek(11)? != 0 {
        bit(bits)?;
    }
    while !bit(bits)? {}
    Some(())
}

/// Reads the run that starts at `start` and follows `changes`, and returns its end.
fn push_run(bits: &mut impl BitReader, start: usize, changes: &mut Vec<usize>) -> Option<usize> {
    let mut end = start;
    loop {
        let len = match changes.len() % 2 {
            0 => white::decode(bits)?,
            _ => black::decode(bits)?,
        };
        end += usize::from(len);
        // A long run is multiples of 64, and then the rest.
        if len < 64 {
            changes.push(end);
            return Some(end);
        }
    }
}

fn plain_row(bits: &mut impl BitReader, width: usize) -> Option<Vec<usize>> {
    let (mut changes, mut at) = (Vec::new(), 0);
    while at < width {
        at = push_run(bits, at, &mut changes)?;
    }
    Some(changes)
}

fn relative_row(bits: &mut impl BitReader, above: &[usize], width: usize) -> Option<Vec<usize>> {
    // Before the first column, `at` is `None`.
    let (mut changes, mut at) = (Vec::new(), None);
    while at < Some(width) {
        // The next change above that is to the same colour as this row's next.
        let next = above.partition_point(|&change| Some(change) <= at);
        let next = next + (next + changes.len()) % 2;
        let change_above = |index: usize| above.get(index).map_or(width, |&it| it.min(width));
        let start = at.unwrap_or(0);
        at = Some(match mode::decode(bits)? {
            Mode::Pass => change_above(next + 1),
            Mode::Vertical(shift) => {
                let change = change_above(next).checked_add_signed(shift.into())?;
                changes.push((change >= start).then_some(change)?);
                change
            }
            Mode::Horizontal => {
                let middle = push_run(bits, start, &mut changes)?;
                push_run(bits, middle, &mut changes)?
            }
            Mode::Extension | Mode::EOF => return None,
        });
    }
    Some(changes)
}

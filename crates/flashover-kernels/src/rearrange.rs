//! Moving channels within each pixel: concatenation, slicing and shuffling.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::Element;
use crate::memory::{Shared, filled_by, volume};
use crate::simd::{LINE, prefetch};
use crate::tasks::{self, Pieces};

/// A run of channels for each pixel of a concatenation.
#[derive(Clone, Debug)]
pub enum Channels<'a, E = f32> {
    /// A range of the channels of `[pixels, channels]`, given as values, channels and range.
    Of(&'a [E], usize, Range<usize>),
    /// So many zeros.
    Zeros(usize),
}

impl<E> Channels<'_, E> {
    /// The number of channels.
    pub fn count(&self) -> usize {
        match self {
            Self::Of(_, _, range) => range.len(),
            Self::Zeros(len) => *len,
        }
    }
}

/// Asks for the like of the run of `len` floats at `start` some pixels on, where pixels lie `pitch`
/// floats apart. The hardware does not foresee short runs with long gaps.
#[inline(always)]
pub(crate) fn prefetch_later_run<E>(start: *const E, len: usize, pitch: usize) {
    const PIXELS_AHEAD: usize = 12;
    let line = LINE * size_of::<f32>() / size_of::<E>();
    if len < pitch {
        for offset in (0..len.min(8 * line)).step_by(line) {
            prefetch(start.wrapping_add(PIXELS_AHEAD * pitch + offset).addr());
        }
    }
}

/// Gives `write` each pixel's number and its run of `len` floats, which lie `pitch` apart in `out`.
///
/// # Safety
/// The runs lie inside `out`, and `len` is at most `pitch`.
unsafe fn each_pixel<E: Element>(
    out: Shared<E>,
    [pixels, len, pitch]: [usize; 3],
    write: impl Fn(usize, &mut [MaybeUninit<E>]) + Sync,
) {
    let pieces = Pieces::within(pixels, 1, (16 << 10) / len.max(1));
    tasks::for_each([pieces.count()], &|[piece]| {
        for pixel in pieces.get(piece) {
            let run = out.at(pixel * pitch);
            prefetch_later_run(run, len, pitch);
            // SAFETY: the run lies inside `out`, overlaps no other, and belongs to this task alone.
            write(pixel, unsafe {
                std::slice::from_raw_parts_mut(run.cast(), len)
            });
        }
    });
}

/// # Safety
/// `write` fills the pixel that it is given.
unsafe fn by_pixel<E: Element>(
    [pixels, channels]: [usize; 2],
    write: impl Fn(usize, &mut [MaybeUninit<E>]) + Sync,
) -> Vec<E> {
    // SAFETY: `out` has `channels` values for each pixel.
    let fill = |out| unsafe { each_pixel(out, [pixels, channels, channels], write) };
    // SAFETY: `write` gets every pixel, and fills it.
    unsafe { filled_by(volume([pixels, channels]), fill) }
}

/// Writes `part` over the channels `range` of `whole`, which is `[pixels, channels]`.
pub fn insert_channels<E: Element>(
    whole: &mut [E],
    channels: usize,
    range: Range<usize>,
    part: &[E],
) {
    let (pixels, len) = (whole.len() / channels, range.len());
    assert!(range.start <= range.end && range.end <= channels && part.len() == pixels * len);
    let write = |pixel: usize, run: &mut [MaybeUninit<E>]| {
        run.write_copy_of_slice(&part[pixel * len..][..len]);
    };
    let out = Shared::new(whole).skip(range.start);
    // SAFETY: the range lies within each pixel.
    unsafe { each_pixel(out, [pixels, len, channels], write) };
}

/// The parts side by side in each pixel.
pub fn concatenate<E: Element>(pixels: usize, parts: &[Channels<E>]) -> Vec<E> {
    let write = |pixel: usize, mut row: &mut [MaybeUninit<E>]| {
        for part in parts {
            let run = row
                .split_off_mut(..part.count())
                .expect("the row holds every part");
            match part {
                Channels::Of(values, channels, range) => {
                    let from = &values[pixel * channels..][range.clone()];
                    prefetch_later_run(from.as_ptr(), from.len(), *channels);
                    run.write_copy_of_slice(from);
                }
                Channels::Zeros(_) => run.fill(MaybeUninit::new(E::default())),
            }
        }
    };
    // SAFETY: the parts cover the row.
    unsafe { by_pixel([pixels, parts.iter().map(Channels::count).sum()], write) }
}

/// Deals the channels of `groups` equal groups out in turn. `channels / groups` groups undo it.
pub fn shuffle_channels(input: &[f32], channels: usize, groups: usize) -> Vec<f32> {
    assert!(channels.is_multiple_of(groups) && input.len().is_multiple_of(channels));
    let source = |channel| channel % groups * (channels / groups) + channel / groups;
    let sources: Vec<_> = (0..channels).map(source).collect();
    let write = |pixel: usize, row: &mut [MaybeUninit<f32>]| {
        let from = &input[pixel * channels..][..channels];
        for (to, &source) in row.iter_mut().zip(&sources) {
            to.write(from[source]);
        }
    };
    // SAFETY: there is a source for each channel.
    unsafe { by_pixel([input.len() / channels, channels], write) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_stand_side_by_side() {
        let values = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
        let parts = [
            Channels::Of(&values, 3, 1..3),
            Channels::Zeros(1),
            Channels::Of(&values, 3, 0..1),
        ];
        assert_eq!(
            concatenate(2, &parts),
            [2.0, 3.0, 0.0, 1.0, 5.0, 6.0, 0.0, 4.0]
        );
    }

    #[test]
    #[should_panic(expected = "too large a shape")]
    fn a_length_that_would_wrap_around_is_refused() {
        concatenate::<f32>(usize::MAX / 4 + 1, &[Channels::Zeros(4)]);
    }

    #[test]
    fn an_insertion_leaves_the_other_channels() {
        let mut whole = [9.0; 8];
        insert_channels(&mut whole, 4, 1..3, &[1.0, 2.0, 3.0, 4.0]);
        assert_eq!(whole, [9.0, 1.0, 2.0, 9.0, 9.0, 3.0, 4.0, 9.0]);
    }

    #[test]
    fn a_shuffle_interleaves_the_groups_and_can_be_undone() {
        let values: Vec<f32> = (0..12u8).map(f32::from).collect();
        let shuffled = shuffle_channels(&values, 6, 2);
        assert_eq!(shuffled[6..], [6.0, 9.0, 7.0, 10.0, 8.0, 11.0]);
        assert_eq!(shuffle_channels(&shuffled, 6, 3), values);
    }
}

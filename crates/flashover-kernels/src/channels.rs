//! Element-wise passes over `[pixels, channels]` that use a value for each channel.
//!
//! The per-channel values are repeated to a period of some hundred floats, so that the loops are
//! flat and vectorise well whatever the number of channels.

use std::borrow::Cow;
use std::mem::MaybeUninit;

use rayon::prelude::*;

use crate::math::Math;
use crate::{Element, Isa};

/// Enough floats to pay for a task.
pub(crate) const TASK_LEN: usize = 32 << 10;

/// The length of a pass's inner loop, and the channels that repeat within it.
#[derive(Clone, Copy)]
pub(crate) struct Period {
    channels: usize,
    pub len: usize,
}

impl Period {
    pub(crate) fn new(channels: usize, values: usize) -> Self {
        assert!(channels > 0 && values.is_multiple_of(channels));
        let whole_vectors = channels << (4 - channels.trailing_zeros().min(4));
        Self {
            channels,
            len: whole_vectors * 256usize.div_ceil(whole_vectors),
        }
    }

    /// One pixel at a time, for passes that work within each.
    pub(crate) fn of_rows(channels: usize, values: usize) -> Self {
        Self {
            len: channels,
            ..Self::new(channels, values)
        }
    }

    /// Floats in one task. Few enough rows that sums over them are accurate in f32.
    pub(crate) fn task_len(self) -> usize {
        self.len * (TASK_LEN / self.len).max(32)
    }

    pub(crate) fn repeat(self, of_channel: impl Fn(usize) -> f32) -> Vec<f32> {
        let once: Vec<_> = (0..self.channels).map(of_channel).collect();
        once.repeat(self.len / self.channels)
    }

    /// Adds up the tasks' period-long sums for each channel, in order and in f64.
    pub(crate) fn total<'a>(self, partial: impl Iterator<Item = &'a [f32]>) -> Vec<f64> {
        let mut totals = vec![0.0; self.channels];
        for sums in partial.flat_map(|sums| sums.chunks(self.channels)) {
            for (total, &sum) in totals.iter_mut().zip(sums) {
                *total += f64::from(sum);
            }
        }
        totals
    }

    /// The totals of two sums, which each task left side by side.
    pub(crate) fn total_pairs(self, partial: &[Vec<f32>]) -> [Vec<f64>; 2] {
        [0, self.len].map(|start| self.total(partial.iter().map(|both| &both[start..][..self.len])))
    }

    /// A new tensor of `len` values. `row` gets each period's offset, and writes that period.
    ///
    /// # Safety
    /// `row` writes all of the slice that it is given.
    #[inline(always)]
    pub(crate) unsafe fn map<E: Element>(
        self,
        isa: Isa,
        len: usize,
        row: impl Fn(Math, usize, &mut [MaybeUninit<E>]) + Sync,
    ) -> Vec<E> {
        let mut out = Vec::with_capacity(len);
        self.write(isa, &mut out.spare_capacity_mut()[..len], row);
        // SAFETY: `write` gave `row` all of the first `len` values, and it has written them.
        unsafe { out.set_len(len) };
        out
    }

    /// Gives `row` each period of `out`, with its offset.
    #[inline(always)]
    pub(crate) fn write<E: Element>(
        self,
        isa: Isa,
        out: &mut [MaybeUninit<E>],
        row: impl Fn(Math, usize, &mut [MaybeUninit<E>]) + Sync,
    ) {
        let tasks = out.par_chunks_mut(self.task_len());
        tasks.enumerate().for_each(|(task, out)| {
            isa.vectorize_math(
                #[inline(always)]
                |math| {
                    for (index, out) in out.chunks_mut(self.len).enumerate() {
                        row(math, task * self.task_len() + index * self.len, out);
                    }
                },
            );
        });
    }
}

/// Adds `row` to each run of `row.len()` values, as a bias or a position embedding is added.
pub fn add_rows(isa: Isa, values: &mut [f32], row: &[f32]) {
    assert!(!row.is_empty() && values.len().is_multiple_of(row.len()));
    let period = match row.len() {
        ..256 => Cow::Owned(Period::new(row.len(), values.len()).repeat(|c| row[c])),
        _ => Cow::Borrowed(row),
    };
    // Tasks start anywhere in a period, so that a few long rows still go to every thread.
    let tasks = values.par_chunks_mut(TASK_LEN).enumerate();
    tasks.for_each(|(task, values)| {
        isa.vectorize(
            #[inline(always)]
            || {
                let (mut values, mut terms) = (values, &period[task * TASK_LEN % period.len()..]);
                while !values.is_empty() {
                    let (run, rest) = values.split_at_mut(terms.len().min(values.len()));
                    run.iter_mut().zip(terms).for_each(|(it, term)| *it += term);
                    (values, terms) = (rest, &period[..]);
                }
            },
        );
    });
}

/// The sum of each channel over all pixels: the gradient of a bias.
pub fn channel_sums<E: Element>(isa: Isa, values: &[E], channels: usize) -> Vec<f32> {
    if channels > 4096 {
        return long_row_sums(isa, values, channels);
    }
    let period = Period::new(channels, values.len());
    let of_task = |values: &[E]| {
        let mut sums = vec![0.0; period.len];
        isa.vectorize(
            #[inline(always)]
            || {
                for row in values.chunks(period.len) {
                    for (sum, value) in sums.iter_mut().zip(row) {
                        *sum += value.get();
                    }
                }
            },
        );
        sums
    };
    let partial: Vec<_> = values.par_chunks(period.task_len()).map(of_task).collect();
    let totals = period.total(partial.iter().map(Vec::as_slice));
    totals.into_iter().map(|total| total as f32).collect()
}

/// [`channel_sums`] cut by channels, where there may be too few rows to share among the threads.
fn long_row_sums<E: Element>(isa: Isa, values: &[E], channels: usize) -> Vec<f32> {
    const PIECE: usize = 512;
    assert!(values.len().is_multiple_of(channels));
    let mut sums = vec![0.0; channels];
    let tasks = sums.par_chunks_mut(PIECE).enumerate();
    tasks.for_each(|(task, sums)| {
        isa.vectorize(
            #[inline(always)]
            || {
                let mut totals = [0.0; PIECE];
                for row in values.chunks(channels) {
                    for (total, value) in totals.iter_mut().zip(&row[task * PIECE..]) {
                        *total += f64::from(value.get());
                    }
                }
                for (sum, total) in sums.iter_mut().zip(totals) {
                    *sum = total as f32;
                }
            },
        );
    });
    sums
}

/// `(pixel / 255 - mean) / std` for each channel, rounded as torchvision rounds it.
pub fn normalize_pixels(isa: Isa, pixels: &[u8], mean: &[f32], std: &[f32]) -> Vec<f32> {
    let period = Period::new(mean.len(), pixels.len());
    let (mean, std) = (period.repeat(|c| mean[c]), period.repeat(|c| std[c]));
    // SAFETY: the loop covers `out`.
    unsafe {
        period.map(
            isa,
            pixels.len(),
            #[inline(always)]
            |_, start, out| {
                let len = out.len();
                let (pixels, mean, std) = (&pixels[start..][..len], &mean[..len], &std[..len]);
                for i in 0..len {
                    out[i].write((f32::from(pixels[i]) / 255.0 - mean[i]) / std[i]);
                }
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{assert_close, on_every_isa, random, seeded};

    #[test]
    fn sums_match_a_plain_loop() {
        for (pixels, channels) in [
            (1, 1),
            (5, 3),
            (4099, 17),
            (70, 1000),
            (33, 4097),
            (3, 200_003),
            (0, 5000),
        ] {
            let values = random(pixels * channels, 1);
            let sum = |c| {
                values
                    .iter()
                    .skip(c)
                    .step_by(channels)
                    .map(|&v| f64::from(v))
            };
            let expected: Vec<f64> = (0..channels).map(|c| sum(c).sum()).collect();
            on_every_isa(|isa| assert_close(&channel_sums(isa, &values, channels), &expected));
        }
    }

    fn check_add_rows(rows: usize, len: usize) {
        let (values, row) = (random(rows * len, 1), random(len, 2));
        let sum = |(&value, &term)| (f64::from(value) + f64::from(term)) as f32;
        let expected: Vec<_> = values.iter().zip(row.iter().cycle()).map(sum).collect();
        on_every_isa(|isa| {
            let mut values = values.clone();
            add_rows(isa, &mut values, &row);
            assert!(values == expected, "{rows} rows of {len}");
        });
    }

    #[test]
    fn rows_shorter_and_longer_than_a_task_are_added() {
        for (rows, len) in [(0, 3), (70_001, 1), (300, 255), (2, TASK_LEN), (3, 200_003)] {
            check_add_rows(rows, len);
        }
    }

    proptest! {
        #![proptest_config(seeded(32))]

        #[test]
        fn rows_of_any_length_are_added(rows in 1..200usize, len in 1..600usize) {
            check_add_rows(rows, len);
        }
    }

    #[test]
    fn pixels_are_normalised_by_channel() {
        let (mean, std) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
        let pixels: Vec<u8> = (0..3 * 12_345).map(|i| (i * 7) as u8).collect();
        let expected =
            |(i, &pixel): (usize, &u8)| (f32::from(pixel) / 255.0 - mean[i % 3]) / std[i % 3];
        let expected: Vec<f32> = pixels.iter().enumerate().map(expected).collect();
        on_every_isa(|isa| assert_eq!(normalize_pixels(isa, &pixels, &mean, &std), expected));
    }
}

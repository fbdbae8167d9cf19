//! Element-wise passes over `[pixels, channels]` that use a value for each channel.
//!
//! The per-channel values are repeated to a period of some hundred floats, so that the loops are
//! flat and vectorise well whatever the number of channels.

use std::mem::MaybeUninit;

use rayon::prelude::*;

use crate::{Element, Isa};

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
        self.len * ((32 << 10) / self.len).max(32)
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
        row: impl Fn(usize, &mut [MaybeUninit<E>]) + Sync,
    ) -> Vec<E> {
        let mut out = Vec::with_capacity(len);
        self.write(isa, &mut out.spare_capacity_mut()[..len], row);
        unsafe { out.set_len(len) };
        out
    }

    /// Gives `row` each period of `out`, with its offset.
    #[inline(always)]
    pub(crate) fn write<E: Element>(
        self,
        isa: Isa,
        out: &mut [MaybeUninit<E>],
        row: impl Fn(usize, &mut [MaybeUninit<E>]) + Sync,
    ) {
        let tasks = out.par_chunks_mut(self.task_len());
        tasks.enumerate().for_each(|(task, out)| {
            isa.vectorize(
                #[inline(always)]
                || {
                    for (index, out) in out.chunks_mut(self.len).enumerate() {
                        row(task * self.task_len() + index * self.len, out);
                    }
                },
            );
        });
    }
}

/// The sum of each channel over all pixels: the gradient of a bias.
pub fn channel_sums<E: Element>(isa: Isa, values: &[E], channels: usize) -> Vec<f32> {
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
            |start, out| {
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
    use super::*;
    use crate::testing::{assert_close, on_every_isa, random};

    #[test]
    fn sums_match_a_plain_loop() {
        for (pixels, channels) in [(1, 1), (5, 3), (4099, 17), (70, 1000)] {
            let values = random(pixels * channels, 1);
            let sum = |c| values[c..].iter().step_by(channels).map(|&v| f64::from(v));
            let expected: Vec<f64> = (0..channels).map(|c| sum(c).sum()).collect();
            on_every_isa(|isa| assert_close(&channel_sums(isa, &values, channels), &expected));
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

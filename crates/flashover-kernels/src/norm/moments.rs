//! The statistics of a batch.

use rayon::prelude::*;

use crate::channels::Period;
use crate::math::clamp;
use crate::{Element, Isa};

/// The mean and the biased variance of each channel.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Moments {
    /// One for each channel.
    pub mean: Vec<f32>,
    /// One for each channel.
    pub variance: Vec<f32>,
}

impl Moments {
    /// Measures `[pixels, channels]`, of at least one pixel, in one pass.
    pub fn of<E: Element>(isa: Isa, input: &[E], channels: usize) -> Self {
        let period = Period::new(channels, input.len());
        let pixels = input.len() / channels;
        // Squares are taken around a rough mean, so that a large mean does not cancel the variance.
        let samples = pixels.min(8);
        let sample = |index: usize, c: usize| {
            input[(2 * index + 1) * pixels / (2 * samples) * channels + c].get()
        };
        let pivot = period.repeat(|c| (0..samples).map(|i| sample(i, c) / samples as f32).sum());
        let of_task = |input: &[E]| {
            let mut both = vec![0.0; 2 * period.len];
            let (sums, squares) = both.split_at_mut(period.len);
            isa.vectorize(
                #[inline(always)]
                || {
                    for row in input.chunks(period.len) {
                        let len = row.len();
                        let (sums, squares) = (&mut sums[..len], &mut squares[..len]);
                        let pivot = &pivot[..len];
                        for i in 0..len {
                            let distance = row[i].get() - pivot[i];
                            sums[i] += distance;
                            squares[i] += distance * distance;
                        }
                    }
                },
            );
            both
        };
        let partial: Vec<_> = input.par_chunks(period.task_len()).map(of_task).collect();
        let [sums, squares] = period.total_pairs(&partial);
        let moments = (0..channels).map(|c| {
            let (distance, square) = (sums[c] / pixels as f64, squares[c] / pixels as f64);
            let variance = clamp((square - distance * distance) as f32, 0.0, f32::INFINITY);
            ((f64::from(pivot[c]) + distance) as f32, variance)
        });
        let (mean, variance) = moments.unzip();
        Self { mean, variance }
    }
}

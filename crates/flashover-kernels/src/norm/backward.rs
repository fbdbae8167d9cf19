//! A norm's gradients.
//!
//! An input's gradient is a direct part, as if the moments were fixed, plus a [`MomentGrad`],
//! which is known only after a pass over the whole batch.

use std::ops::Range;

use rayon::prelude::*;

use super::Norm;
use crate::activation::with_constant;
use crate::channels::Period;
use crate::math::Math;
use crate::rearrange::prefetch_later_run;
use crate::{Activation, Element, Isa};

/// The gradients of a norm's parameters.
#[derive(Clone, Debug)]
pub struct NormGrads {
    /// One for each channel.
    pub weight: Vec<f32>,
    /// One for each channel.
    pub bias: Vec<f32>,
}

/// The part of dL/dx that comes through the batch mean and variance. In each channel it is
/// `-(level + (x - mean) * slope)`.
///
/// Those of all the norms of one tensor add up, and are applied in one pass.
#[derive(Clone, Debug)]
pub struct MomentGrad {
    mean: Vec<f32>,
    pub(super) level: Vec<f32>,
    pub(super) slope: Vec<f32>,
}

impl MomentGrad {
    /// Zero, for a tensor of this many channels.
    pub fn new(channels: usize) -> Self {
        let [mean, level, slope] = [(); 3].map(|()| vec![0.0; channels]);
        Self { mean, level, slope }
    }

    /// Adds that of `norm`, which measured the tensor's first channels over this many pixels.
    pub fn add(&mut self, norm: &Norm, grads: &NormGrads, pixels: usize) {
        let sums = grads.weight.iter().chain(&grads.bias);
        let mut means: Vec<_> = sums.copied().map(f64::from).collect();
        match &norm.joint {
            Some(joint) => joint.average(&mut means),
            None => means.iter_mut().for_each(|sum| *sum /= pixels as f64),
        }
        let (of_weight, of_bias) = means.split_at(norm.mean.len());
        for c in 0..norm.mean.len() {
            let scale = f64::from(norm.scale[c]);
            self.mean[c] = norm.mean[c];
            self.level[c] += (scale * of_bias[c]) as f32;
            self.slope[c] += (scale * of_weight[c] * f64::from(norm.inverse_std[c])) as f32;
        }
    }

    /// For moments that each run of `len` channels shares, as in a group norm.
    pub(crate) fn average_groups(&mut self, len: usize) {
        for group in self.level.chunks_mut(len).chain(self.slope.chunks_mut(len)) {
            let sum: f64 = group.iter().copied().map(f64::from).sum();
            group.fill((sum / len as f64) as f32);
        }
    }

    /// Adds it to `grad`, which is the direct gradient of only these `channels` of `input`.
    pub fn apply<E: Element, G: Element>(
        &self,
        isa: Isa,
        input: &[E],
        channels: Range<usize>,
        grad: &mut [G],
    ) {
        let (pitch, len) = (self.mean.len(), channels.len());
        assert_eq!(input.len() / pitch * len, grad.len());
        let rows = Period::of_rows(len, grad.len()).task_len() / len;
        let tasks = (grad.par_chunks_mut(rows * len)).zip(input.par_chunks(rows * pitch));
        tasks.for_each(|(grad, input)| {
            isa.vectorize(
                #[inline(always)]
                || {
                    for (grad, x) in grad.chunks_exact_mut(len).zip(input.chunks(pitch)) {
                        let x = &x[channels.clone()];
                        prefetch_later_run(x.as_ptr(), len, pitch);
                        self.apply_to_pixel(channels.start, x, grad);
                    }
                },
            );
        });
    }

    #[inline(always)]
    fn apply_to_pixel<E: Element, G: Element>(&self, first: usize, x: &[E], grad: &mut [G]) {
        let len = x.len();
        let (grad, mean) = (&mut grad[..len], &self.mean[first..][..len]);
        let (level, slope) = (&self.level[first..][..len], &self.slope[first..][..len]);
        for i in 0..len {
            grad[i] = G::of(grad[i].get() - (level[i] + (x[i].get() - mean[i]) * slope[i]));
        }
    }
}

impl Norm {
    /// Turns `grad` from the output's gradient into the input's, and returns the parameters'.
    ///
    /// `own_moments` says that the moments were measured on this input, and so depend on it.
    pub fn backward<E: Element>(
        &self,
        isa: Isa,
        input: &[E],
        grad: &mut [E],
        own_moments: bool,
    ) -> NormGrads {
        assert_eq!(input.len(), grad.len());
        let pass = NormBackward::new(self, isa, Period::new(self.mean.len(), input.len()));
        // An exponential costs more than a store, unless that would round the gradient again.
        let (partial, activation) = match self.activation.bounds().is_none() && E::HALF.is_none() {
            true => (pass.undo_and_sums(input, grad, None), Activation::Identity),
            false => (pass.sums(input, grad), self.activation),
        };
        let grads = pass.total(&partial);
        let [level, slope] = pass.moment_terms(&grads, input.len(), own_moments);
        pass.update(
            grad,
            input,
            #[inline(always)]
            |math, grad, x| {
                let len = x.len();
                let (grad, level, slope) = (&mut grad[..len], &level[..len], &slope[..len]);
                let [scale, shift, mean] = pass.terms(len);
                with_constant!(activation, |activation| {
                    for i in 0..len {
                        let passed =
                            activation.grad(math, x[i].get() * scale[i] + shift[i], grad[i].get());
                        grad[i] =
                            E::of(passed * scale[i] - level[i] - (x[i].get() - mean[i]) * slope[i]);
                    }
                });
            },
        );
        grads
    }

    /// [`backward`](Self::backward) where a residual was added to give `output`, by which the
    /// activation must be known. `input` becomes its own gradient, and `grad` the residual's.
    pub fn backward_with_residual<E: Element>(
        &self,
        isa: Isa,
        [input, grad]: [&mut [E]; 2],
        output: &[E],
        own_moments: bool,
    ) -> NormGrads {
        assert!(input.len() == grad.len() && input.len() == output.len());
        assert!(self.activation.is_known_by_output());
        let pass = NormBackward::new(self, isa, Period::new(self.mean.len(), input.len()));
        let partial = match self.activation {
            Activation::Identity => pass.sums(input, grad),
            _ => pass.undo_and_sums(input, grad, Some(output)),
        };
        let grads = pass.total(&partial);
        let [level, slope] = pass.moment_terms(&grads, input.len(), own_moments);
        pass.update(
            input,
            grad,
            #[inline(always)]
            |_, x, grad| {
                let len = grad.len();
                let (x, level, slope) = (&mut x[..len], &level[..len], &slope[..len]);
                let [scale, _, mean] = pass.terms(len);
                for i in 0..len {
                    let direct = grad[i].get() * scale[i];
                    x[i] = E::of(direct - level[i] - (x[i].get() - mean[i]) * slope[i]);
                }
            },
        );
        grads
    }

    /// Takes `grad` back through the activation, which must be known by its `output`, and returns
    /// the sum of each channel.
    pub fn undo_activation<E: Element>(&self, isa: Isa, output: &[E], grad: &mut [E]) -> Vec<f32> {
        assert!(output.len() == grad.len() && self.activation.is_known_by_output());
        let pass = NormBackward::new(self, isa, Period::new(self.mean.len(), grad.len()));
        let partial = pass.undo_and_sums(output, grad, Some(output));
        pass.total(&partial).bias
    }

    /// For a norm of the first channels of `input`, adds the direct part of their gradient to the
    /// same channels of `sum`, in one pass. `grad` is the output's, of at least one pixel.
    pub fn add_direct_grad<E: Element>(
        &self,
        isa: Isa,
        input: &[E],
        grad: &[E],
        sum: &mut [f32],
    ) -> NormGrads {
        let len = self.mean.len();
        let pass = NormBackward::new(self, isa, Period::of_rows(len, grad.len()));
        let (pixels, rows) = (grad.len() / len, pass.period.task_len() / len);
        let pitch = input.len() / pixels;
        assert!(pitch >= len && input.len() == pixels * pitch && sum.len() == input.len());
        let of_task = |(input, grad, sum): (&[E], &[E], &mut [f32])| {
            pass.summed(
                #[inline(always)]
                |math, sums, dots| {
                    let pixels = input.chunks(pitch).zip(grad.chunks(len));
                    for ((x, grad), sum) in pixels.zip(sum.chunks_mut(pitch)) {
                        prefetch_later_run(x.as_ptr(), len, pitch);
                        prefetch_later_run(sum.as_ptr(), len, pitch);
                        pass.add_pixel(math, &x[..len], grad, sum, sums, dots);
                    }
                },
            )
        };
        let (input, sum) = (
            input.par_chunks(rows * pitch),
            sum.par_chunks_mut(rows * pitch),
        );
        let tasks = (input, grad.par_chunks(rows * len), sum).into_par_iter();
        pass.total(&tasks.map(of_task).collect::<Vec<_>>())
    }
}

/// What the passes over one tensor share.
struct NormBackward<'a> {
    norm: &'a Norm,
    isa: Isa,
    period: Period,
    /// Scale, shift and mean.
    repeated: [Vec<f32>; 3],
}

impl<'a> NormBackward<'a> {
    fn new(norm: &'a Norm, isa: Isa, period: Period) -> Self {
        let repeated = [&norm.scale, &norm.shift, &norm.mean].map(|of| period.repeat(|c| of[c]));
        Self {
            norm,
            isa,
            period,
            repeated,
        }
    }

    #[inline(always)]
    fn terms(&self, len: usize) -> [&[f32]; 3] {
        let [scale, shift, mean] = &self.repeated;
        [&scale[..len], &shift[..len], &mean[..len]]
    }

    /// One task's sums of the gradient and of its products with the centred input, side by side.
    #[inline(always)]
    fn summed(&self, add: impl FnOnce(Math, &mut [f32], &mut [f32])) -> Vec<f32> {
        let mut both = vec![0.0; 2 * self.period.len];
        let (sums, dots) = both.split_at_mut(self.period.len);
        self.isa.vectorize_math(
            #[inline(always)]
            |math| add(math, sums, dots),
        );
        both
    }

    fn total(&self, partial: &[Vec<f32>]) -> NormGrads {
        let [sums, dots] = self.period.total_pairs(partial);
        let weight = dots.iter().zip(&self.norm.inverse_std);
        NormGrads {
            weight: (weight.map(|(dot, &factor)| (dot * f64::from(factor)) as f32)).collect(),
            bias: sums.into_iter().map(|sum| sum as f32).collect(),
        }
    }

    /// A period of the level and of the slope, for an input of `len` values.
    fn moment_terms(&self, grads: &NormGrads, len: usize, own_moments: bool) -> [Vec<f32>; 2] {
        let channels = self.norm.mean.len();
        let mut moment_grad = MomentGrad::new(channels);
        if own_moments {
            moment_grad.add(self.norm, grads, len / channels);
        }
        [moment_grad.level, moment_grad.slope].map(|of| self.period.repeat(|c| of[c]))
    }

    fn sums<E: Element>(&self, input: &[E], grad: &[E]) -> Vec<Vec<f32>> {
        let (period, task) = (self.period.len, self.period.task_len());
        let activation = self.norm.activation;
        let of_task = |(input, grad): (&[E], &[E])| {
            self.summed(
                #[inline(always)]
                |math, sums, dots| {
                    for (x, grad) in input.chunks(period).zip(grad.chunks(period)) {
                        let len = x.len();
                        let (grad, sums, dots) = (&grad[..len], &mut sums[..len], &mut dots[..len]);
                        let [scale, shift, mean] = self.terms(len);
                        with_constant!(activation, |activation| {
                            for i in 0..len {
                                let passed = activation.grad(
                                    math,
                                    x[i].get() * scale[i] + shift[i],
                                    grad[i].get(),
                                );
                                sums[i] += passed;
                                dots[i] += passed * (x[i].get() - mean[i]);
                            }
                        });
                    }
                },
            )
        };
        let tasks = input.par_chunks(task).zip(grad.par_chunks(task));
        tasks.map(of_task).collect()
    }

    /// [`NormBackward::sums`], which also takes `grad` back through the activation. The derivative
    /// is read off any `output`, and otherwise the activation's input is recomputed.
    fn undo_and_sums<E: Element>(
        &self,
        input: &[E],
        grad: &mut [E],
        output: Option<&[E]>,
    ) -> Vec<Vec<f32>> {
        let (period, task) = (self.period.len, self.period.task_len());
        let (activation, has_output) = (self.norm.activation, output.is_some());
        let of_task = |(input, grad, output): (&[E], &mut [E], &[E])| {
            self.summed(
                #[inline(always)]
                |math, sums, dots| {
                    let rows = input.chunks(period).zip(output.chunks(period));
                    for ((x, y), grad) in rows.zip(grad.chunks_mut(period)) {
                        let len = x.len();
                        let (y, grad) = (&y[..len], &mut grad[..len]);
                        let (sums, dots) = (&mut sums[..len], &mut dots[..len]);
                        let [scale, shift, mean] = self.terms(len);
                        if has_output {
                            with_constant!(activation, |activation| {
                                for i in 0..len {
                                    let passed = activation.grad(math, y[i].get(), grad[i].get());
                                    grad[i] = E::of(passed);
                                    sums[i] += passed;
                                    dots[i] += passed * (x[i].get() - mean[i]);
                                }
                            });
                        } else {
                            with_constant!(activation, |activation| {
                                for i in 0..len {
                                    let at = x[i].get() * scale[i] + shift[i];
                                    grad[i] = E::of(activation.grad(math, at, grad[i].get()));
                                }
                            });
                            for i in 0..len {
                                sums[i] += grad[i].get();
                                dots[i] += grad[i].get() * (x[i].get() - mean[i]);
                            }
                        }
                    }
                },
            )
        };
        let (grad, output) = (grad.par_chunks_mut(task), output.unwrap_or(input));
        let tasks = (input.par_chunks(task), grad, output.par_chunks(task));
        tasks.into_par_iter().map(of_task).collect()
    }

    /// As arguments the slices are known not to overlap, which spares a check for every pixel.
    #[inline(always)]
    fn add_pixel<E: Element>(
        &self,
        math: Math,
        x: &[E],
        grad: &[E],
        sum: &mut [f32],
        sums: &mut [f32],
        dots: &mut [f32],
    ) {
        let len = x.len();
        let (grad, [scale, shift, mean]) = (&grad[..len], self.terms(len));
        let (sum, sums, dots) = (&mut sum[..len], &mut sums[..len], &mut dots[..len]);
        with_constant!(self.norm.activation, |activation| {
            for i in 0..len {
                let passed = activation.grad(math, x[i].get() * scale[i] + shift[i], grad[i].get());
                sums[i] += passed;
                dots[i] += passed * (x[i].get() - mean[i]);
                sum[i] += passed * scale[i];
            }
        });
    }

    /// Gives `row` each period of `changed` and of `other`.
    #[inline(always)]
    fn update<E: Element>(
        &self,
        changed: &mut [E],
        other: &[E],
        row: impl Fn(Math, &mut [E], &[E]) + Sync,
    ) {
        let (period, task) = (self.period.len, self.period.task_len());
        let tasks = changed.par_chunks_mut(task).zip(other.par_chunks(task));
        tasks.for_each(|(changed, other)| {
            self.isa.vectorize_math(
                #[inline(always)]
                |math| {
                    for (changed, other) in changed.chunks_mut(period).zip(other.chunks(period)) {
                        row(math, changed, other);
                    }
                },
            );
        });
    }
}

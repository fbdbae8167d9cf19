//! In-place parameter updates with PyTorch's arithmetic.
//!
//! No update fuses a multiply with an add, so every instruction set gives the same bits.

use rayon::prelude::*;

use crate::Isa;

/// Floats in one task. Shorter slices stay on the caller's thread.
const CHUNK: usize = 1 << 14;

/// Calls `update` with each position of the `written` slices and the value of `read` there.
fn for_each<const N: usize>(
    isa: Isa,
    written: [&mut [f32]; N],
    read: &[f32],
    update: impl Fn(&mut [f32; N], f32) + Copy + Sync,
) {
    assert!(written.iter().all(|slice| slice.len() == read.len()));
    if read.len() <= CHUNK {
        return isa.vectorize(
            #[inline(always)]
            || update_chunk(written, read, update),
        );
    }
    let mut chunks = written.map(|slice| slice.chunks_mut(CHUNK));
    let tasks: Vec<_> = read
        .chunks(CHUNK)
        .map(|read| {
            (
                chunks.each_mut().map(|c| c.next().unwrap_or_default()),
                read,
            )
        })
        .collect();
    tasks.into_par_iter().for_each(|(written, read)| {
        isa.vectorize(
            #[inline(always)]
            || update_chunk(written, read, update),
        );
    });
}

#[inline(always)]
fn update_chunk<const N: usize>(
    mut written: [&mut [f32]; N],
    read: &[f32],
    update: impl Fn(&mut [f32; N], f32),
) {
    // Lets the compiler drop the bounds checks, without which it cannot vectorise.
    for slice in &written {
        assert_eq!(slice.len(), read.len());
    }
    for (at, &value) in read.iter().enumerate() {
        let mut values = [0.0; N];
        for (value, slice) in values.iter_mut().zip(&written) {
            *value = slice[at];
        }
        update(&mut values, value);
        for (value, slice) in values.iter().zip(&mut written) {
            slice[at] = *value;
        }
    }
}

/// One step of stochastic gradient descent.
#[derive(Clone, Copy, Debug)]
pub struct Sgd {
    /// The learning rate.
    pub lr: f32,
    /// The share of the velocity that is kept.
    pub momentum: f32,
    /// The share of the gradient that the velocity leaves out. PyTorch uses 0 on the first step.
    pub dampening: f32,
    /// The multiple of the weight that is added to the gradient.
    pub weight_decay: f32,
    /// Whether the step looks ahead along the new velocity.
    pub nesterov: bool,
}

impl Sgd {
    /// Updates `weights`, with momentum if there is a `velocity`.
    pub fn step(self, isa: Isa, weights: &mut [f32], grads: &[f32], velocity: Option<&mut [f32]>) {
        let Some(velocity) = velocity else {
            return for_each(isa, [weights], grads, move |[weight], grad| {
                *weight -= self.lr * (grad + self.weight_decay * *weight);
            });
        };
        for_each(isa, [weights, velocity], grads, move |[weight, v], grad| {
            let grad = grad + self.weight_decay * *weight;
            *v = self.momentum * *v + (1.0 - self.dampening) * grad;
            let ahead = grad + self.momentum * *v;
            *weight -= self.lr * if self.nesterov { ahead } else { *v };
        });
    }
}

/// One step of Adam or AdamW. The settings are `f64` since `1 - beta` loses digits in `f32`.
#[derive(Clone, Copy, Debug)]
pub struct Adam {
    /// The learning rate.
    pub lr: f64,
    /// The shares kept of the gradient's mean and of its square's.
    pub betas: [f64; 2],
    /// Added to the denominator.
    pub eps: f64,
    /// The strength of the decay.
    pub weight_decay: f64,
    /// Whether decay shrinks the weight (AdamW) instead of joining the gradient.
    pub decoupled: bool,
    /// The number of this update, from 1.
    pub step: u64,
}

impl Adam {
    /// Updates `weights` and the running means of the gradient and of its square.
    pub fn step(self, isa: Isa, weights: &mut [f32], grads: &[f32], moments: [&mut [f32]; 2]) {
        let [bias1, bias2] = self.betas.map(|beta| 1.0 - beta.powf(self.step as f64));
        let [gain1, gain2] = self.betas.map(|beta| (1.0 - beta) as f32);
        let (rate, root_bias2) = ((self.lr / bias1) as f32, bias2.sqrt() as f32);
        let (beta2, eps) = (self.betas[1] as f32, self.eps as f32);
        let (shrink, decay) = match self.decoupled {
            true => ((1.0 - self.lr * self.weight_decay) as f32, 0.0),
            false => (1.0, self.weight_decay as f32),
        };
        let [means, squares] = moments;
        let written = [weights, means, squares];
        for_each(isa, written, grads, move |[weight, mean, square], grad| {
            let grad = grad + decay * *weight;
            *mean += gain1 * (grad - *mean);
            *square = beta2 * *square + gain2 * grad * grad;
            *weight = shrink * *weight - rate * *mean / (square.sqrt() / root_bias2 + eps);
        });
    }
}

/// One step of RMSprop.
#[derive(Clone, Copy, Debug)]
pub struct RmsProp {
    /// The learning rate.
    pub lr: f32,
    /// The share kept of the squared gradient's mean.
    pub alpha: f64,
    /// Added to the denominator.
    pub eps: f32,
    /// The share of the velocity that is kept.
    pub momentum: f32,
    /// The multiple of the weight that is added to the gradient.
    pub weight_decay: f32,
}

impl RmsProp {
    /// Updates `weights` and the mean `squares`, with momentum if there is a `velocity`.
    pub fn step(
        self,
        isa: Isa,
        weights: &mut [f32],
        grads: &[f32],
        squares: &mut [f32],
        velocity: Option<&mut [f32]>,
    ) {
        let (alpha, gain) = (self.alpha as f32, (1.0 - self.alpha) as f32);
        let normalise = move |weight: f32, square: &mut f32, grad: f32| {
            let grad = grad + self.weight_decay * weight;
            *square = alpha * *square + gain * grad * grad;
            grad / (square.sqrt() + self.eps)
        };
        let Some(velocity) = velocity else {
            return for_each(isa, [weights, squares], grads, move |[w, square], grad| {
                *w -= self.lr * normalise(*w, square, grad);
            });
        };
        let written = [weights, squares, velocity];
        for_each(isa, written, grads, move |[weight, square, v], grad| {
            *v = self.momentum * *v + normalise(*weight, square, grad);
            *weight -= self.lr * *v;
        });
    }
}

/// `sums += factor * values`.
pub fn add_scaled(isa: Isa, sums: &mut [f32], factor: f32, values: &[f32]) {
    for_each(isa, [sums], values, move |[sum], x| *sum += factor * x);
}

/// Moves each of `values` the `share` of the way to its target.
pub fn move_towards(isa: Isa, values: &mut [f32], share: f32, targets: &[f32]) {
    for_each(isa, [values], targets, move |[x], to| {
        *x += share * (to - *x)
    });
}

/// Replaces each value with `map` of it.
pub fn map_in_place(isa: Isa, values: &mut [f32], map: impl Fn(f32) -> f32 + Copy + Sync) {
    values.par_chunks_mut(CHUNK).for_each(|chunk| {
        isa.vectorize(
            #[inline(always)]
            || chunk.iter_mut().for_each(|value| *value = map(*value)),
        );
    });
}

/// The dot product, summed in `f64` in an order that depends on the length alone.
pub fn dot(isa: Isa, left: &[f32], right: &[f32]) -> f64 {
    assert_eq!(left.len(), right.len());
    let pairs = left.par_chunks(CHUNK).zip(right.par_chunks(CHUNK));
    let sums = pairs.map(|(left, right)| {
        isa.vectorize(
            #[inline(always)]
            || dot_chunk(left, right),
        )
    });
    sums.collect::<Vec<_>>().iter().sum()
}

#[inline(always)]
fn dot_chunk(left: &[f32], right: &[f32]) -> f64 {
    let (left, left_rest) = left.as_chunks::<16>();
    let (right, right_rest) = right.as_chunks::<16>();
    let mut sums = [0.0; 16];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..16 {
            sums[lane] += f64::from(left[lane]) * f64::from(right[lane]);
        }
    }
    for (lane, (&left, &right)) in left_rest.iter().zip(right_rest).enumerate() {
        sums[lane] += f64::from(left) * f64::from(right);
    }
    sums.iter().sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTHS: [usize; 8] = [0, 1, 7, 33, 100, CHUNK, CHUNK + 1, 2 * CHUNK + 19];

    fn wave(len: usize, phase: f32) -> Vec<f32> {
        let value = |at: usize| 1.5 + (at as f32 * 0.37 + phase).sin();
        (0..len).map(value).collect()
    }

    /// Compares `kernel` on weights, gradients and two buffers with `plain` on each position.
    fn check(
        kernel: impl Fn(Isa, &mut [f32], &[f32], [&mut [f32]; 2]),
        plain: impl Fn(f64, f64, [f64; 2]) -> [f64; 3],
    ) {
        for (isa, len) in Isa::under_test()
            .into_iter()
            .flat_map(|isa| LENGTHS.map(|len| (isa, len)))
        {
            let grads: Vec<f32> = wave(len, 3.0).iter().map(|grad| grad - 1.5).collect();
            let before = [0.0, 1.0, 2.0].map(|phase| wave(len, phase));
            let mut after = before.clone();
            let [weights, first, second] = &mut after;
            kernel(isa, weights, &grads, [first, second]);
            for (at, &grad) in grads.iter().enumerate() {
                let [weight, first, second] = before.each_ref().map(|v| f64::from(v[at]));
                let expected = plain(weight, grad.into(), [first, second]);
                for (values, expected) in after.iter().zip(expected) {
                    let error = (f64::from(values[at]) - expected).abs();
                    assert!(error < 2e-6, "{isa:?}, {at} of {len}: off by {error}");
                }
            }
        }
    }

    #[test]
    fn sgd_matches_the_plain_formula() {
        let sgd = |nesterov| Sgd {
            lr: 0.1,
            momentum: 0.9,
            dampening: 0.25,
            weight_decay: 0.01,
            nesterov,
        };
        check(
            |isa, w, g, _| sgd(false).step(isa, w, g, None),
            |w, g, [a, b]| [w - 0.1 * (g + 0.01 * w), a, b],
        );
        for nesterov in [false, true] {
            check(
                |isa, w, g, [v, _]| sgd(nesterov).step(isa, w, g, Some(v)),
                |w, g, [v, unused]| {
                    let g = g + 0.01 * w;
                    let v = 0.9 * v + 0.75 * g;
                    [w - 0.1 * if nesterov { g + 0.9 * v } else { v }, v, unused]
                },
            );
        }
    }

    #[test]
    fn adam_matches_the_plain_formula() {
        for decoupled in [false, true] {
            let adam = Adam {
                lr: 0.1,
                betas: [0.9, 0.999],
                eps: 1e-3,
                weight_decay: 0.5,
                decoupled,
                step: 2,
            };
            check(
                |isa, w, g, moments| adam.step(isa, w, g, moments),
                |w, g, [m, v]| {
                    let (w, g) = if decoupled {
                        (0.95 * w, g)
                    } else {
                        (w, g + 0.5 * w)
                    };
                    let (m, v) = (0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g);
                    [w - 0.1 * (m / 0.19) / ((v / 0.001999).sqrt() + 1e-3), m, v]
                },
            );
        }
    }

    #[test]
    fn rmsprop_matches_the_plain_formula() {
        let rms = RmsProp {
            lr: 0.1,
            alpha: 0.99,
            eps: 1e-3,
            momentum: 0.9,
            weight_decay: 0.01,
        };
        for momentum in [false, true] {
            check(
                |isa, w, g, [s, v]| rms.step(isa, w, g, s, momentum.then_some(v)),
                |w, g, [s, v]| {
                    let g = g + 0.01 * w;
                    let s = 0.99 * s + 0.01 * g * g;
                    let g = g / (s.sqrt() + 1e-3);
                    match momentum {
                        true => [w - 0.1 * (0.9 * v + g), s, 0.9 * v + g],
                        false => [w - 0.1 * g, s, v],
                    }
                },
            );
        }
    }

    #[test]
    fn vector_updates_match_the_plain_formulas() {
        check(
            |isa, w, g, [a, b]| {
                add_scaled(isa, w, -0.5, g);
                move_towards(isa, a, 0.25, g);
                map_in_place(isa, b, |x| x.min(2.0));
            },
            |w, g, [a, b]| [w - 0.5 * g, 0.75 * a + 0.25 * g, b.min(2.0)],
        );
    }

    #[test]
    fn dot_matches_a_plain_sum() {
        for len in LENGTHS {
            let (left, right) = (wave(len, 0.0), wave(len, 1.0));
            let products = left
                .iter()
                .zip(&right)
                .map(|(&a, &b)| f64::from(a) * f64::from(b));
            let expected: f64 = products.sum();
            for isa in Isa::under_test() {
                assert!((dot(isa, &left, &right) - expected).abs() < 1e-7);
            }
        }
    }
}

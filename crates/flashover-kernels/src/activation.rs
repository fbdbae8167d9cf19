//! Activations, alone or as the last stage of other kernels.

use rayon::prelude::*;

use crate::channels::{Period, TASK_LEN};
use crate::math::{Math, clamp};
use crate::{Element, Isa};

/// A function of each value, as PyTorch defines it. All of them keep NaN.
// `flashover-nn` exports this type, so its methods are hidden from users.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// `x`
    #[default]
    Identity,
    /// `max(x, 0)`
    Relu,
    /// `x` within 0 and 6.
    Relu6,
    /// `1 / (1 + e^-x)`
    Sigmoid,
    /// `x * sigmoid(x)`
    Silu,
    /// `relu6(x + 3) / 6`
    Hardsigmoid,
    /// `x * hardsigmoid(x)`
    Hardswish,
    /// `x` times the normal distribution's share below it.
    Gelu,
}

/// Evaluates `$body` with `$name` as a constant, so that each activation gets loops of its own.
macro_rules! with_constant {
    ($activation:expr, |$name:ident| $body:expr) => {
        with_constant!(
            $activation, $name, $body,
            Identity Relu Relu6 Sigmoid Silu Hardsigmoid Hardswish Gelu
        )
    };
    ($activation:expr, $name:ident, $body:expr, $($variant:ident)*) => {
        match $activation {
            $($crate::Activation::$variant => {
                let $name = $crate::Activation::$variant;
                $body
            })*
        }
    };
}
pub(crate) use with_constant;

impl Activation {
    /// Whether its gradient follows from its output as well as from its input.
    #[doc(hidden)]
    pub fn is_known_by_output(self) -> bool {
        matches!(self, Self::Identity | Self::Relu | Self::Relu6)
    }

    #[inline(always)]
    pub(crate) fn apply(self, math: Math, x: f32) -> f32 {
        match self {
            Self::Identity => x,
            Self::Relu => clamp(x, 0.0, f32::INFINITY),
            Self::Relu6 => clamp(x, 0.0, 6.0),
            Self::Sigmoid => math.sigmoid(x),
            Self::Silu => x * math.sigmoid(x),
            Self::Hardsigmoid => clamp(x + 3.0, 0.0, 6.0) * (1.0 / 6.0),
            Self::Hardswish => x * clamp(x + 3.0, 0.0, 6.0) * (1.0 / 6.0),
            Self::Gelu => x * math.normal(x).0,
        }
    }

    /// The least and the most value, if all that it does is to clamp.
    #[inline(always)]
    pub(crate) fn bounds(self) -> Option<[f32; 2]> {
        match self {
            Self::Identity => Some([f32::NEG_INFINITY, f32::INFINITY]),
            Self::Relu => Some([0.0, f32::INFINITY]),
            Self::Relu6 => Some([0.0, 6.0]),
            _ => None,
        }
    }

    /// [`Activation::forward_in_place`] on this thread.
    #[inline(always)]
    pub(crate) fn apply_here<E: Element>(self, math: Math, values: &mut [E]) {
        with_constant!(self, |activation| {
            for x in values {
                *x = E::of(activation.apply(math, x.get()));
            }
        });
    }

    /// The gradient of the input `x`.
    #[inline(always)]
    pub(crate) fn grad(self, math: Math, x: f32, grad: f32) -> f32 {
        let unless = |flat: bool, grad: f32| if flat { 0.0 } else { grad };
        match self {
            Self::Identity => grad,
            Self::Relu => unless(x <= 0.0, grad),
            Self::Relu6 => unless((x <= 0.0) | (x >= 6.0), grad),
            Self::Sigmoid => grad * math.sigmoid(x) * (1.0 - math.sigmoid(x)),
            Self::Silu => grad * math.sigmoid(x) * (1.0 + x * (1.0 - math.sigmoid(x))),
            Self::Hardsigmoid => unless(x.abs() >= 3.0, grad * (1.0 / 6.0)),
            Self::Hardswish => {
                let slope = if x < 3.0 { x * (1.0 / 3.0) + 0.5 } else { 1.0 };
                unless(x <= -3.0, grad * slope)
            }
            Self::Gelu => {
                let (cdf, density) = math.normal(x);
                grad * (cdf + x * density)
            }
        }
    }

    /// The function of each of `input`.
    #[doc(hidden)]
    pub fn forward(self, isa: Isa, input: &[f32]) -> Vec<f32> {
        // SAFETY: the loop covers `out`.
        unsafe {
            Period::new(1, input.len()).map(
                isa,
                input.len(),
                #[inline(always)]
                |math, start, out| {
                    with_constant!(self, |activation| {
                        for (out, &x) in out.iter_mut().zip(&input[start..]) {
                            out.write(activation.apply(math, x));
                        }
                    });
                },
            )
        }
    }

    /// Replaces each of `values` by its function.
    #[doc(hidden)]
    pub fn forward_in_place(self, isa: Isa, values: &mut [f32]) {
        values.par_chunks_mut(TASK_LEN).for_each(|values| {
            isa.vectorize_math(
                #[inline(always)]
                |math| self.apply_here(math, values),
            );
        });
    }

    /// Turns the output's gradient into the input's. `input` may be the output where that
    /// [is enough](Self::is_known_by_output).
    #[doc(hidden)]
    pub fn backward(self, isa: Isa, input: &[f32], grad: &mut [f32]) {
        assert_eq!(input.len(), grad.len());
        let tasks = grad
            .par_chunks_mut(TASK_LEN)
            .zip(input.par_chunks(TASK_LEN));
        tasks.for_each(|(grad, input)| {
            isa.vectorize_math(
                #[inline(always)]
                |math| {
                    with_constant!(self, |activation| {
                        for (grad, &x) in grad.iter_mut().zip(input) {
                            *grad = activation.grad(math, x, *grad);
                        }
                    });
                },
            );
        });
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::Activation::{self, *};
    use crate::testing::{assert_close, on_every_isa, random};

    pub(crate) const ALL: [Activation; 8] = [
        Identity,
        Relu,
        Relu6,
        Sigmoid,
        Silu,
        Hardsigmoid,
        Hardswish,
        Gelu,
    ];

    pub(crate) fn reference(activation: Activation, x: f64) -> f64 {
        match activation {
            Identity => x,
            Relu => x.max(0.0),
            Relu6 => x.clamp(0.0, 6.0),
            Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Silu => x * reference(Sigmoid, x),
            Hardsigmoid => (x / 6.0 + 0.5).clamp(0.0, 1.0),
            Hardswish => x * reference(Hardsigmoid, x),
            Gelu => {
                // The normal distribution's share, by its power series.
                let z = x.clamp(-9.0, 9.0);
                let next = |&(n, term): &(f64, f64)| Some((n + 2.0, term * z * z / (n + 2.0)));
                let series: f64 = std::iter::successors(Some((1.0, z)), next)
                    .take(150)
                    .map(|it| it.1)
                    .sum();
                x * (0.5 + series * (-0.5 * z * z).exp() / std::f64::consts::TAU.sqrt())
            }
        }
    }

    pub(crate) fn slope(activation: Activation, x: f64) -> f64 {
        (reference(activation, x + 1e-8) - reference(activation, x - 1e-8)) / 2e-8
    }

    #[test]
    fn values_and_gradients_match_the_reference() {
        let input: Vec<f32> = random(33_333, 1).iter().map(|x| x * 8.0).collect();
        let grad = random(input.len(), 2);
        for activation in ALL {
            let expected: Vec<_> = input
                .iter()
                .map(|&x| reference(activation, x.into()))
                .collect();
            let of_input =
                |(&x, &grad): (&f32, &f32)| f64::from(grad) * slope(activation, x.into());
            let expected_grad: Vec<_> = input.iter().zip(&grad).map(of_input).collect();
            on_every_isa(|isa| {
                let (mut output, mut grad) = (input.clone(), grad.clone());
                activation.forward_in_place(isa, &mut output);
                assert_close(&output, &expected);
                assert_eq!(activation.forward(isa, &input), output);
                let known = if activation.is_known_by_output() {
                    &output
                } else {
                    &input
                };
                activation.backward(isa, known, &mut grad);
                assert_close(&grad, &expected_grad);
                assert!(activation.forward(isa, &[f32::NAN])[0].is_nan());
            });
        }
    }
}

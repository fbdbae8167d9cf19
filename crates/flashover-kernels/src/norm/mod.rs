//! Batch norm, fused with the residual add and the activation that follow it.

mod backward;
mod expansion;
mod moments;
#[cfg(test)]
mod tests;

use std::fmt::Debug;
use std::sync::Arc;

use crate::activation::with_constant;
use crate::channels::Period;
use crate::{Activation, Element, Isa};
pub use backward::{MomentGrad, NormGrads};
pub use expansion::{Expansion, ExpansionGrads};
pub use moments::Moments;

/// `activation(input * scale + shift + residual)`, from a norm's moments and parameters.
#[derive(Clone, Debug)]
pub struct Norm {
    mean: Vec<f32>,
    inverse_std: Vec<f32>,
    scale: Vec<f32>,
    shift: Vec<f32>,
    activation: Activation,
    joint: Option<Arc<dyn JointBatch>>,
}

/// The batches of several replicas, whose moments were measured as one.
pub trait JointBatch: Debug + Send + Sync {
    /// Turns sums over this replica's pixels into means over those of all.
    fn average(&self, sums: &mut [f64]);
}

impl Norm {
    /// Folds the moments and the parameters into one scale and shift for each channel.
    pub fn new(
        moments: &Moments,
        [weight, bias]: [&[f32]; 2],
        epsilon: f64,
        activation: Activation,
    ) -> Self {
        let channels = 0..moments.mean.len();
        let inverse = |&variance| (f64::from(variance) + epsilon).sqrt().recip() as f32;
        let inverse_std: Vec<_> = moments.variance.iter().map(inverse).collect();
        let scale: Vec<_> = channels
            .clone()
            .map(|c| weight[c] * inverse_std[c])
            .collect();
        let shift = channels.map(|c| bias[c] - moments.mean[c] * scale[c]);
        Self {
            shift: shift.collect(),
            mean: moments.mean.clone(),
            inverse_std,
            scale,
            activation,
            joint: None,
        }
    }

    /// The same norm, where its moments may be those of a `joint` batch.
    #[must_use]
    pub fn within(self, joint: Option<Arc<dyn JointBatch>>) -> Self {
        Self { joint, ..self }
    }

    /// The scale, the shift and the activation.
    pub fn affine(&self) -> (&[f32], &[f32], Activation) {
        (&self.scale, &self.shift, self.activation)
    }

    /// Whether a larger input never gives a smaller output, so that a max pool can go first.
    pub fn keeps_order(&self) -> bool {
        self.activation.is_known_by_output() && self.scale.iter().all(|&scale| scale > 0.0)
    }

    /// This norm as the last stage of the convolution before it.
    pub fn epilogue<'a, E>(&'a self, residual: Option<&'a [E]>) -> crate::Epilogue<'a, E> {
        crate::Epilogue {
            scale: Some(&self.scale),
            bias: Some(&self.shift),
            residual,
            activation: self.activation,
        }
    }

    /// The output for `[pixels, channels]`.
    pub fn forward<E: Element>(&self, isa: Isa, input: &[E], residual: Option<&[E]>) -> Vec<E> {
        assert!(residual.is_none_or(|residual| residual.len() == input.len()));
        let period = Period::new(self.mean.len(), input.len());
        let [scale, shift] = [&self.scale, &self.shift].map(|of| period.repeat(|c| of[c]));
        let activation = self.activation;
        // SAFETY: both loops cover `out`.
        unsafe {
            period.map(
                isa,
                input.len(),
                #[inline(always)]
                |math, start, out| {
                    let len = out.len();
                    let (x, scale, shift) = (&input[start..][..len], &scale[..len], &shift[..len]);
                    if let Some(residual) = residual {
                        let residual = &residual[start..][..len];
                        with_constant!(activation, |activation| {
                            for i in 0..len {
                                let sum = x[i].get() * scale[i] + shift[i] + residual[i].get();
                                out[i].write(E::of(activation.apply(math, sum)));
                            }
                        });
                    } else {
                        with_constant!(activation, |activation| {
                            for i in 0..len {
                                out[i].write(E::of(
                                    activation.apply(math, x[i].get() * scale[i] + shift[i]),
                                ));
                            }
                        });
                    }
                },
            )
        }
    }
}

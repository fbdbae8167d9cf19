//! Dropout whose masks follow the seed and the step.

use burn::module::{Flag, Module, Param};
use burn::tensor::{Distribution, Tensor, TensorData};
use rand::RngExt;

use crate::{device, random};

/// Zeroes each value with some probability while training, and scales up the others to match.
///
/// It does nothing in a module that is frozen or [`valid`](Module::valid).
#[derive(Module, Debug)]
pub struct Dropout {
    probability: f64,
    training: Param<Flag>,
}

impl Dropout {
    /// Dropout that zeroes each value with `probability`.
    ///
    /// # Panics
    /// If `probability` is not from 0 to 1.
    pub fn new(probability: f64) -> Self {
        assert!(
            (0.0..=1.0).contains(&probability),
            "a dropout probability is from 0 to 1, not {probability}"
        );
        Self {
            probability,
            training: Param::from_bool(true),
        }
    }

    /// Applies a new mask from [`random::next_rng`]. On a GPU it is from Burn's generator, which
    /// all the GPUs of a process share.
    pub fn forward<const D: usize>(&self, input: Tensor<D>) -> Tensor<D> {
        if !self.training.is_enabled() || self.probability == 0.0 {
            return input;
        }
        let (threshold, scale) = (self.probability as f32, 1.0 / (1.0 - self.probability));
        let options = (&input.device(), input.dtype());
        if device::is_gpu(options.0) {
            let draws = Tensor::<D>::random(input.shape(), Distribution::Default, options);
            return input.mask_fill(draws.lower_elem(threshold), 0.0) * scale.min(f32::MAX.into());
        }
        let draws = random::next_rng().random_iter::<f32>();
        let mask: Vec<f32> = draws
            .take(input.shape().num_elements())
            .map(|draw| if draw < threshold { 0.0 } else { scale as f32 })
            .collect();
        let mask = Tensor::from_data(TensorData::new(mask, input.shape()), options);
        input * mask
    }
}

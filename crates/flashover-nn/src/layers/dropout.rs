//! Dropout and stochastic depth, whose masks follow the seed and the step.

use burn::module::{Flag, Module, Param};
use burn::tensor::{Distribution, Tensor, TensorData};
use rand::RngExt;

use crate::graph::{Forward, Value, eager};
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
    #[track_caller]
    pub fn forward<const D: usize>(&self, input: Tensor<D>) -> Tensor<D> {
        match self.is_idle() {
            true => input,
            false => eager(Value::input(input).apply(self)),
        }
    }

    fn is_idle(&self) -> bool {
        !self.training.is_enabled() || self.probability == 0.0
    }
}

impl Forward for Dropout {
    #[track_caller]
    fn forward(&self, x: Value) -> Value {
        if self.is_idle() || x.is_dropout_off() {
            return x;
        }
        let scale = (1.0 - self.probability).recip().min(f32::MAX.into()) as f32;
        let (threshold, len, device) = (
            self.probability as f32,
            x.shape().num_elements(),
            x.device(),
        );
        let mask = if device::is_gpu(&device) {
            let draws = Tensor::<1>::random([len], Distribution::Default, &device);
            draws.greater_equal_elem(threshold).float() * scale
        } else {
            let draws = random::next_rng().random_iter::<f32>().take(len);
            let mask = draws.map(|draw| if draw < threshold { 0.0 } else { scale });
            Tensor::from_data(TensorData::new(mask.collect(), [len]), &device)
        };
        &x * x.lift_as(mask, x.shape())
    }
}

/// Stochastic depth: while training, zeroes a residual branch for whole samples, and scales up the
/// others to match.
#[derive(Module, Debug)]
pub struct DropPath {
    probability: f32,
    training: Param<Flag>,
}

impl DropPath {
    /// It drops each sample with `probability`.
    ///
    /// # Panics
    /// If `probability` is not from 0 up to 1.
    pub fn new(probability: f32) -> Self {
        assert!(
            (0.0..1.0).contains(&probability),
            "a drop path's probability is from 0 up to 1, not {probability}"
        );
        Self {
            probability,
            training: Param::from_bool(true),
        }
    }
}

impl Forward for DropPath {
    #[track_caller]
    fn forward(&self, x: Value) -> Value {
        if !self.training.is_enabled() || self.probability == 0.0 || x.is_dropout_off() {
            return x;
        }
        // With a factor for each channel too, a layer scale before it can join these.
        let mut shape = x.shape();
        let last = shape.rank() - 1;
        (1..last).for_each(|axis| shape[axis] = 1);
        let (samples, each) = (shape[0], shape[1..].iter().product::<usize>());
        let kept = random::uniform([samples, 1], &x.device()).greater_equal_elem(self.probability);
        let factors = (kept.float() / (1.0 - self.probability)).expand([samples, each]);
        &x * x.lift_as(factors, shape)
    }
}

//! The upsampling layer.

use burn::module::Module;
use burn::tensor::Tensor;

use super::Pair;
use crate::graph::{Filter, Forward, Value, eager};

/// Makes `[N, H, W, C]` larger by a whole factor. [`Value::resize`] takes any size.
#[derive(Module, Debug)]
#[must_use]
pub struct Upsample {
    factor: [usize; 2],
    #[module(skip)]
    filter: Filter,
}

impl Upsample {
    /// It repeats each pixel, as PyTorch does by default.
    pub fn new(factor: impl Into<Pair>) -> Self {
        Self {
            factor: factor.into().positive("factor"),
            filter: Filter::Nearest,
        }
    }

    /// How new pixels follow from their neighbours.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Applies the layer.
    #[track_caller]
    pub fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        eager(Value::input(input).apply(self))
    }
}

impl Forward for Upsample {
    #[track_caller]
    fn forward(&self, x: Value) -> Value {
        let [_, height, width, _] = x.dims();
        let size = [height * self.factor[0], width * self.factor[1]];
        x.resize(size, self.filter)
    }
}

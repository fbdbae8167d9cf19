//! The embedding layer.

use burn::module::{Module, Param};
use burn::tensor::{Device, Int, Tensor};

use super::Init;
use super::init::Fans;
use crate::graph::op::Op;
use crate::graph::{Forward, Value, eager};

/// A learned vector for each number, such as a token's. It adds a last axis to its integers.
///
/// A number beyond its rows panics on the CPU.
#[derive(Module, Debug)]
pub struct Embedding {
    weight: Param<Tensor<2>>,
}

/// The options of an [`Embedding`], with PyTorch's defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct EmbeddingBuilder {
    shape: [usize; 2],
    init: Init,
}

impl Embedding {
    /// Starts a table of so many `rows` and `channels`.
    pub fn new(rows: usize, channels: usize) -> EmbeddingBuilder {
        assert!(
            rows > 0 && channels > 0,
            "an embedding cannot be {rows}×{channels}"
        );
        EmbeddingBuilder {
            shape: [rows, channels],
            init: Init::Normal(1.0),
        }
    }

    /// Applies the layer to `[N, T]`.
    #[track_caller]
    pub fn forward(&self, indices: Tensor<2, Int>) -> Tensor<3> {
        eager(Value::input(indices).apply(self))
    }

    /// The table, `[rows, channels]`.
    pub fn weight(&self) -> &Param<Tensor<2>> {
        &self.weight
    }
}

impl Forward for Embedding {
    #[track_caller]
    fn forward(&self, indices: Value) -> Value {
        indices.record(Op::Embed, &[Some(&indices.parameter(&self.weight))])
    }
}

impl EmbeddingBuilder {
    /// How the vectors are drawn.
    pub fn weight_init(mut self, init: Init) -> Self {
        self.init = init;
        self
    }

    /// Makes the layer.
    pub fn init(&self, device: &Device) -> Embedding {
        let [fan_out, fan_in] = self.shape;
        let weight = self.init.draw(self.shape, Fans { fan_in, fan_out }, device);
        Embedding { weight }
    }
}

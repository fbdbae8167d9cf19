//! The linear layer.

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};
use flashover_kernels::Prepared;

use super::Init;
use super::init::{Fans, rearranged};
use crate::graph::derived::Derived;
use crate::graph::op::{Op, State};
use crate::graph::{Forward, Value, eager};

/// A linear map over the last axis.
#[derive(Module, Debug)]
pub struct Linear {
    /// `[in, out]` in memory, and PyTorch's `[out, in]` in a state dict.
    weight: Param<Tensor<2>>,
    bias: Option<Param<Tensor<1>>>,
    #[module(skip)]
    packed: PackedWeight,
}

/// A linear map's weight in the layout that the CPU's kernels read. It is made at the first pass
/// without gradients, and serves until the weight changes. A clone starts empty.
///
/// A module that calls [`Value::linear`] infers faster on small batches with one of these, in a
/// field that is marked `#[module(skip)]`.
#[derive(Clone, Debug, Default)]
pub struct PackedWeight(Derived<Prepared>);

impl PackedWeight {
    /// [`Value::linear`] of `x`.
    #[track_caller]
    pub fn linear(&self, x: &Value, weight: &Value, bias: Option<&Value>) -> Value {
        let op = Op::Linear(Some(State::new(self.0.share())));
        x.record(op, &[Some(weight), bias])
    }
}

/// The options of a [`Linear`], with PyTorch's defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct LinearBuilder {
    inputs: usize,
    outputs: usize,
    bias: bool,
    weight_init: Init,
    bias_init: Init,
}

impl Linear {
    /// Starts a layer between these numbers of features.
    pub fn new(inputs: usize, outputs: usize) -> LinearBuilder {
        assert!(
            inputs > 0 && outputs > 0,
            "a linear layer cannot be {inputs}×{outputs}"
        );
        LinearBuilder {
            inputs,
            outputs,
            bias: true,
            weight_init: Init::default(),
            bias_init: Init::default(),
        }
    }

    /// Applies the layer.
    #[track_caller]
    pub fn forward<const D: usize>(&self, input: Tensor<D>) -> Tensor<D> {
        eager(Value::input(input).apply(self))
    }

    /// The weight and the bias, for a module that names or uses them in its own way, through
    /// [`Value::linear`]. The weight keeps PyTorch's shape in a state dict.
    pub fn into_parameters(self) -> (Param<Tensor<2>>, Option<Param<Tensor<1>>>) {
        (self.weight, self.bias)
    }
}

impl Forward for Linear {
    #[track_caller]
    fn forward(&self, x: Value) -> Value {
        let weight = x.parameter(&self.weight);
        let bias = self.bias.as_ref().map(|bias| x.parameter(bias));
        self.packed.linear(&x, &weight, bias.as_ref())
    }
}

impl LinearBuilder {
    /// Whether the layer has a bias.
    pub fn bias(mut self, bias: bool) -> Self {
        self.bias = bias;
        self
    }

    /// How the weights are drawn.
    pub fn weight_init(mut self, init: Init) -> Self {
        self.weight_init = init;
        self
    }

    /// How the bias is drawn.
    pub fn bias_init(mut self, init: Init) -> Self {
        self.bias_init = init;
        self
    }

    /// Makes the layer.
    pub fn init(&self, device: &Device) -> Linear {
        let (fan_in, fan_out) = (self.inputs, self.outputs);
        let fans = Fans { fan_in, fan_out };
        Linear {
            packed: PackedWeight::default(),
            weight: self
                .weight_init
                .draw([fan_in, fan_out], fans, device)
                .save_mapper(Tensor::transpose)
                .load_mapper(|weight| rearranged(weight, [1, 0])),
            bias: self
                .bias
                .then(|| self.bias_init.draw([fan_out], fans, device)),
        }
    }
}

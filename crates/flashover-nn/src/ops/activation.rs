//! Activations on their own.

use burn::tensor::Tensor;
use flashover_kernels::{Activation, Isa};
use flashover_profile::Op;

use super::function::{Call, Function, Grads, Others, only};
use super::kept::Kept;
use super::span::Operands;
use super::{Dense, gpu, is_on_cpu};

/// `activation` of each value.
pub fn activate<const D: usize>(input: Tensor<D>, activation: Activation) -> Tensor<D> {
    if activation == Activation::Identity {
        return input;
    }
    if !is_on_cpu(&input) {
        return gpu::activate(input, activation);
    }
    let in_place = activation.is_known_by_output() || !input.is_tracked();
    Call::on(input).run(Activate {
        activation,
        in_place,
    })
}

#[derive(Debug)]
struct Activate {
    activation: Activation,
    /// Whether the backward pass can do without the input.
    in_place: bool,
}

impl Function for Activate {
    type Saved = (Activation, Kept);

    fn describe(&self, operands: &Operands) -> Op {
        operands.streaming("activation", [1, 2], [1, 3])
    }

    fn forward(self, mut input: Dense, _: Others) -> (Dense, Self::Saved) {
        let Self {
            activation,
            in_place,
        } = self;
        let output = if in_place {
            activation.forward_in_place(Isa::active(), input.values_mut());
            input.clone()
        } else {
            Dense::new(
                activation.forward(Isa::active(), input.values()),
                input.shape(),
            )
        };
        (output, (activation, Kept::Whole(input)))
    }

    fn compact((activation, known): Self::Saved) -> Self::Saved {
        (activation, known.compact())
    }

    fn backward((activation, known): Self::Saved, mut grad: Dense, _: [bool; 4]) -> Grads {
        activation.backward(Isa::active(), known.restore().values(), grad.values_mut());
        only(grad)
    }
}

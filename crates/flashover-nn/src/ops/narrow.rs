//! Activations that stay in bf16 from one operation to the next.
//!
//! Under `bf16-mixed` on the CPU, a convolution before a norm narrows its input. Convolutions, norms
//! and pools give their output and their input's gradient the type of their input. Whatever else
//! reads such a tensor, and any user, gets it widened.

use burn::tensor::{DType, Tensor};
use flashover_kernels::{Half, Isa, cast, with_type};
use flashover_profile::Op;

use super::function::{Call, Function, Grads, Others, only};
use super::span::Operands;
use super::{Dense, is_on_cpu, kept};

pub(crate) fn is_narrow(tensor: &Tensor<4>) -> bool {
    tensor.dtype() == DType::BF16
}

/// In bf16, if that is the current precision's format.
pub(crate) fn narrowed(tensor: Tensor<4>) -> Tensor<4> {
    match kept::half() {
        Some(Half::Bf16) => stored(tensor, true),
        _ => tensor,
    }
}

/// In f32.
pub fn widened(tensor: Tensor<4>) -> Tensor<4> {
    stored(tensor, false)
}

/// In bf16 if it `is_to_be_narrow`, and else in f32.
pub(crate) fn stored(tensor: Tensor<4>, is_to_be_narrow: bool) -> Tensor<4> {
    match is_narrow(&tensor) != is_to_be_narrow && is_on_cpu(&tensor) {
        true => Call::on(tensor).run(Convert),
        false => tensor,
    }
}

impl Dense {
    /// In bf16 if it `is_to_be_narrow`, and else in f32.
    pub(super) fn stored(self, is_to_be_narrow: bool) -> Self {
        if self.is_narrow() == is_to_be_narrow {
            return self;
        }
        with_type!(self.is_narrow(), |A| with_type!(is_to_be_narrow, |B| {
            Self::new(cast::<A, B>(Isa::active(), self.elements()), self.shape())
        }))
    }
}

/// To the other of the two types.
#[derive(Debug)]
struct Convert;

fn converted(tensor: Dense) -> Dense {
    let is_narrow = tensor.is_narrow();
    tensor.stored(!is_narrow)
}

impl Function for Convert {
    type Saved = ();

    fn describe(&self, operands: &Operands) -> Op {
        let bytes = 6 * operands.values(0);
        operands.op("convert").forward(0, bytes).backward(0, bytes)
    }

    fn forward(self, input: Dense, _: Others) -> (Dense, ()) {
        (converted(input), ())
    }

    fn backward((): (), grad: Dense, _: [bool; 4]) -> Grads {
        only(converted(grad))
    }
}

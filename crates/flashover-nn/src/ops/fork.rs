//! Using a tensor twice without autodiff's sum of the two gradients, which runs on one thread.

use std::sync::{Arc, Mutex, MutexGuard};

use burn::tensor::Tensor;
use flashover_kernels::Isa;
use flashover_kernels::optim::add_scaled;
use flashover_profile::Op;

use super::function::{Call, Function, Grads, Others, only};
use super::span::Operands;
use super::{Dense, is_on_cpu};

/// The input twice, as with `clone`, but with a faster backward pass.
///
/// A loss that depends on the second must depend on the first too.
pub fn fork<const D: usize>(input: Tensor<D>) -> (Tensor<D>, Tensor<D>) {
    if !is_on_cpu(&input) {
        return (input.clone(), input);
    }
    let handover = Handover::default();
    let first = Call::on(input.clone()).run(Join(handover.clone()));
    let second = handover.shortcut(input, &first);
    (first, second)
}

/// Where a shortcut leaves its gradient for the function that it goes around.
#[derive(Clone, Debug, Default)]
pub(super) struct Handover(Arc<Mutex<Option<Dense>>>);

impl Handover {
    /// `input` again, whose gradient the function that made `output` will [take](Self::take).
    pub(super) fn shortcut<const D: usize>(
        self,
        input: Tensor<D>,
        output: &Tensor<D>,
    ) -> Tensor<D> {
        if !input.is_tracked() || !is_on_cpu(&input) {
            return input;
        }
        // As a child of the output, the shortcut gets its turn in the backward pass before it.
        Call::on(output.clone()).run(Shortcut(Dense::of(input), self))
    }

    pub(super) fn take(&self) -> Option<Dense> {
        self.lock().take()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Dense>> {
        self.0.lock().expect("no holder panics")
    }
}

#[derive(Debug)]
struct Shortcut(Dense, Handover);

impl Function for Shortcut {
    type Saved = Handover;

    fn describe(&self, operands: &Operands) -> Op {
        operands.op("shortcut")
    }

    fn forward(self, _: Dense, _: Others) -> (Dense, Handover) {
        (self.0, self.1)
    }

    fn backward(handover: Handover, grad: Dense, _: [bool; 4]) -> Grads {
        *handover.lock() = Some(grad);
        Grads::default()
    }
}

#[derive(Debug)]
struct Join(Handover);

impl Function for Join {
    type Saved = Handover;

    fn describe(&self, operands: &Operands) -> Op {
        operands.streaming("fork", [0, 0], [1, 3])
    }

    fn forward(self, input: Dense, _: Others) -> (Dense, Handover) {
        (input, self.0)
    }

    fn backward(handover: Handover, mut grad: Dense, _: [bool; 4]) -> Grads {
        if let Some(other) = handover.take() {
            add_scaled(Isa::active(), grad.values_mut(), 1.0, other.values());
        }
        only(grad)
    }
}

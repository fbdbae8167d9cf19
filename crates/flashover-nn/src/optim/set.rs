//! All the optimizers of a task.

use std::ops::{Deref, DerefMut};

use burn::tensor::Tensor;

use super::Optimizer;
use super::backward::backward;
use crate::Result;
use crate::state::Weights;

/// One or more optimizers. It dereferences to a slice, so `optimizers[1]` is the second.
#[derive(Clone, Debug)]
pub struct Optimizers(Vec<Optimizer>);

impl Optimizers {
    /// Calls [`Optimizer::zero_grad`] on each.
    pub fn zero_grad(&mut self) {
        self.iter_mut().for_each(Optimizer::zero_grad);
    }

    /// Runs one backward pass, and gives each optimizer the gradients of its parameters.
    pub fn backward(&mut self, module: &dyn Weights, loss: Tensor<1>) -> Result<()> {
        backward(self, module, loss)
    }

    /// Calls [`Optimizer::step`] on each.
    pub fn step(&mut self, module: &mut dyn Weights) -> Result<()> {
        self.iter_mut()
            .try_for_each(|optimizer| optimizer.step(module))
    }
}

impl From<Optimizer> for Optimizers {
    fn from(optimizer: Optimizer) -> Self {
        Self(vec![optimizer])
    }
}

impl From<Vec<Optimizer>> for Optimizers {
    fn from(optimizers: Vec<Optimizer>) -> Self {
        Self(optimizers)
    }
}

impl<const N: usize> From<[Optimizer; N]> for Optimizers {
    fn from(optimizers: [Optimizer; N]) -> Self {
        Self(optimizers.into())
    }
}

impl Deref for Optimizers {
    type Target = [Optimizer];

    fn deref(&self) -> &[Optimizer] {
        &self.0
    }
}

impl DerefMut for Optimizers {
    fn deref_mut(&mut self) -> &mut [Optimizer] {
        &mut self.0
    }
}

//! Mappers that the tests of `flashover-models` use too.

use burn::module::{Flag, ModuleMapper, Param};
use burn::tensor::{Gradients, Tensor};

/// Sets the mode of norms and dropout, and leaves the gradients on.
pub struct Training(pub bool);

impl ModuleMapper for Training {
    fn map_flag(&mut self, flag: Param<Flag>) -> Param<Flag> {
        flag.with_value(self.0)
    }
}

/// Puts each gradient in its parameter's place, so that a state dict gives it PyTorch's layout.
pub struct ToGradients(pub Gradients);

impl ModuleMapper for ToGradients {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        if !param.is_require_grad() {
            return param;
        }
        let grad = param.grad(&self.0).unwrap_or_else(|| param.zeros_like());
        param.map(|_| grad)
    }
}

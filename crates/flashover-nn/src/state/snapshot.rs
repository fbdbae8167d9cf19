//! Taking back what a forward pass has done to a module's buffers.

use std::any::Any;
use std::collections::HashMap;

use burn::module::{Param, ParamId};
use burn::tensor::{Int, Tensor};

use super::Weights;
use super::walk::{Map, Visit};

/// The tensors of a module that take no gradients, such as batch norm's running statistics.
#[derive(Debug, Default)]
pub struct Snapshot(HashMap<ParamId, Box<dyn Any>>);

impl Snapshot {
    /// Holds on to them as they are now. It copies nothing.
    pub fn of(module: &dyn Weights) -> Self {
        module.snapshot()
    }

    /// Puts them back.
    pub fn restore(self, module: &mut dyn Weights) {
        module.restore(self);
    }

    fn get<T: Clone + 'static>(&self, id: ParamId) -> Option<T> {
        self.0.get(&id)?.downcast_ref().cloned()
    }
}

/// Keeps the crate's own traits off a public type.
pub(super) struct Walker(pub Snapshot);

impl Visit for Walker {
    fn float<const D: usize>(&mut self, _: &str, param: &Param<Tensor<D>>) {
        if !param.is_require_grad() {
            self.0.0.insert(param.id, Box::new(param.base()));
        }
    }

    fn int<const D: usize>(&mut self, _: &str, param: &Param<Tensor<D, Int>>) {
        self.0.0.insert(param.id, Box::new(param.val()));
    }
}

impl Map for Walker {
    fn float<const D: usize>(&mut self, _: &str, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        match self.0.get(param.id) {
            Some(earlier) => param.map(|_| earlier),
            None => param,
        }
    }

    fn int<const D: usize>(
        &mut self,
        _: &str,
        param: Param<Tensor<D, Int>>,
    ) -> Param<Tensor<D, Int>> {
        match self.0.get(param.id) {
            Some(earlier) => param.map(|_| earlier),
            None => param,
        }
    }
}

//! State that a layer's forward pass updates, like a buffer in PyTorch.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use burn::module::{
    Content, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper, ModuleVisitor, Param,
    ParamId,
};
use burn::tensor::{Device, Int, Tensor};

/// A tensor that visitors and mappers see as a parameter, and that never has a gradient.
///
/// Burn's `RunningState` holds updates back for each thread, and its clones share one value.
/// Here an update is seen at once, and a clone is a snapshot, as with any parameter.
#[derive(Debug)]
pub struct Buffer<T> {
    id: ParamId,
    value: Arc<Mutex<T>>,
}

impl<T: Clone> Buffer<T> {
    /// A buffer that holds `value`, a tensor of floats or integers outside any graph.
    pub fn new(value: T) -> Self {
        let (id, value) = (ParamId::new(), Arc::new(Mutex::new(value)));
        Self { id, value }
    }

    /// The current value.
    pub fn get(&self) -> T {
        self.lock().clone()
    }

    /// Replaces the value. `change` must not use this buffer, which is locked meanwhile.
    pub fn update(&self, change: impl FnOnce(T) -> T) {
        let mut value = self.lock();
        *value = change(value.clone());
    }

    /// Another handle to the same value, through which a graph updates it.
    pub(crate) fn share(&self) -> Self {
        let (id, value) = (self.id, self.value.clone());
        Self { id, value }
    }

    /// The same for all handles to one value.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.value) as usize
    }

    fn lock(&self) -> MutexGuard<'_, T> {
        // A change that panics leaves the old value in place.
        self.value.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Clone> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self {
            id: self.id,
            value: Arc::new(Mutex::new(self.get())),
        }
    }
}

impl<T> ModuleDisplayDefault for Buffer<T> {
    fn content(&self, content: Content) -> Option<Content> {
        content.add_formatted(&"Buffer").optional()
    }
}

impl<T> ModuleDisplay for Buffer<T> {}

macro_rules! module {
    ($tensor:ty, $visit:ident, $map:ident) => {
        impl<const D: usize> Module for Buffer<$tensor> {
            fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
                visitor.$visit(&Param::initialized(self.id, self.get()));
            }

            fn map<M: ModuleMapper>(self, mapper: &mut M) -> Self {
                let mapped = |value| mapper.$map(Param::initialized(self.id, value)).val();
                self.update(mapped);
                self.update(Tensor::without_autodiff);
                self
            }

            fn to_device(self, device: &Device) -> Self {
                self.update(|value| value.to_device(device).without_autodiff());
                self
            }

            fn fork(self, device: &Device) -> Self {
                self.to_device(device)
            }

            fn collect_devices(&self, devices: Vec<Device>) -> Vec<Device> {
                devices
            }

            fn materialize(self) -> Self {
                self
            }

            fn valid(&self) -> Self {
                self.clone()
            }

            fn train(self) -> Self {
                self
            }
        }
    };
}

module!(Tensor<D>, visit_float, map_float);
module!(Tensor<D, Int>, visit_int, map_int);

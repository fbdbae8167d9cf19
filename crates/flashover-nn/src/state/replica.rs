//! Copies of a module that train on their own.

use std::any::Any;
use std::collections::HashMap;

use burn::backend::flex::FlexTensor;
use burn::backend::{Flex, TensorMetadata};
use burn::module::{Module, Param, ParamId};
use burn::tensor::{Bool, DType, Device, Int, Tensor, TensorData};
use rayon::prelude::*;

use super::walk::{self, Map, Visit};

/// `count` copies of `module` on `device`, each with memory and gradients of its own. Within each,
/// tied parameters stay tied.
///
/// A clone would share both with `module` until one of the two changes.
pub fn replicate<M: Module>(module: &M, count: usize, device: &Device) -> Vec<M> {
    let mut sources = Sources(Vec::new());
    if count > 0 {
        walk::visit(module, &mut sources);
    }
    // All copies of a tensor are made together, while it is in the cache.
    let copies_of = |source: &Source| {
        let copies = (0..count).into_par_iter().map(|_| source.copy());
        copies.collect::<Vec<_>>()
    };
    let each = sources.0.par_iter().with_max_len(1);
    let mut copies: HashMap<_, _> = (each.map(|(name, it)| (&**name, copies_of(it)))).collect();
    let replica = |_| {
        let own = copies.iter_mut();
        let own = own.filter_map(|(&name, all)| Some((name, all.pop()?)));
        let mut replica = Replica {
            copies: own.collect(),
            tied: HashMap::new(),
            device: device.clone().without_autodiff(),
        };
        walk::map(module.clone(), &mut replica)
    };
    (0..count).map(replica).collect()
}

enum Source {
    /// Burn would copy a shared tensor's data twice, the second time to align it.
    InPlace(FlexTensor),
    Read(TensorData),
}

impl Source {
    fn copy(&self) -> TensorData {
        match self {
            Self::InPlace(tensor) => {
                TensorData::new(tensor.storage::<f32>().to_vec(), tensor.shape())
            }
            Self::Read(data) => data.clone(),
        }
    }
}

struct Sources(Vec<(String, Source)>);

impl Visit for Sources {
    fn float<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D>>) {
        let tensor = param.base().without_autodiff();
        let source = match tensor.clone().try_into_primitive::<Flex>() {
            Ok(flex) if flex.dtype() == DType::F32 => Source::InPlace(flex.to_contiguous()),
            _ => Source::Read(tensor.into_data()),
        };
        self.0.push((name.into(), source));
    }
}

struct Replica<'a> {
    copies: HashMap<&'a str, TensorData>,
    tied: HashMap<ParamId, Box<dyn Any>>,
    device: Device,
}

impl Map for Replica<'_> {
    fn float<const D: usize>(&mut self, name: &str, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let (id, trainable) = (param.id, param.is_require_grad());
        let tied = self.tied.get(&id).filter(|_| trainable);
        if let Some(tied) = tied.and_then(|tensor| tensor.downcast_ref::<Tensor<D>>()) {
            return param.map(|_| tied.clone());
        }
        param.map(|original| {
            let data = self.copies.remove(name);
            let data = data.unwrap_or_else(|| original.to_data());
            let mut copy = Tensor::from_data(data, (&self.device, original.dtype()));
            if original.device().is_autodiff() {
                copy = copy.autodiff();
            }
            if trainable {
                copy = copy.require_grad();
                self.tied.insert(id, Box::new(copy.clone()));
            }
            copy
        })
    }

    fn int<const D: usize>(
        &mut self,
        _: &str,
        param: Param<Tensor<D, Int>>,
    ) -> Param<Tensor<D, Int>> {
        param.map(|tensor| tensor.to_device(&self.device))
    }

    fn bool<const D: usize>(
        &mut self,
        _: &str,
        param: Param<Tensor<D, Bool>>,
    ) -> Param<Tensor<D, Bool>> {
        param.map(|tensor| tensor.to_device(&self.device))
    }
}

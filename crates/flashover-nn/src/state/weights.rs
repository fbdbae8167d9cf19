//! Any module's parameters as named rows of floats, so that optimizers need not be generic.

use std::any::Any;
use std::collections::{HashMap, HashSet};

use burn::backend::Flex;
use burn::module::{Module, Param, ParamId};
use burn::tensor::{DType, Gradients, Tensor};
use replace_with::replace_with_or_abort;

use super::walk::{self, Map, Visit};
use super::{Floats, Snapshot, StateDict, View, convert, snapshot};
use crate::device::{cuda, is_gpu};
use crate::parallel::{Leaf, node_of};

/// A module of any type. Every Burn [`Module`] is one: pass `&module` or `&mut module`.
pub trait Weights: Erased {}

impl<M: Module + 'static> Weights for M {}

/// What [`Weights`] offers inside this crate. Values are in the order that they have in memory.
pub trait Erased {
    /// Shows each float parameter and buffer, with whether it takes gradients.
    fn read_values(&self, read: &mut dyn FnMut(&str, bool, View));

    /// Changes the chosen float tensors, in place unless something else holds them.
    fn change_values(
        &mut self,
        chosen: &dyn Fn(&str) -> bool,
        change: &mut dyn FnMut(&str, &mut Floats),
    );

    /// Takes the gradients of the chosen parameters. Tied ones all go by the first one's name.
    fn take_gradients(
        &self,
        gradients: &mut Gradients,
        chosen: &dyn Fn(&str) -> bool,
        take: &mut dyn FnMut(&str, Floats),
    );

    /// The chosen parameters that [`take_gradients`](Self::take_gradients) can name, in its order.
    fn leaves(&self, chosen: &dyn Fn(&str) -> bool) -> Vec<Leaf>;

    /// The trainable parameters that are tied to an earlier one.
    fn tied_names(&self) -> HashSet<String>;

    /// A copy that shares memory until either side changes, and takes no gradients.
    fn detached(&self) -> Box<dyn Weights>;

    fn snapshot(&self) -> Snapshot;

    fn restore(&mut self, snapshot: Snapshot);

    /// The shape of each tensor in a state dict.
    fn saved_shapes(&self) -> Vec<(String, Vec<usize>)>;

    /// The shape that each float tensor has in memory.
    fn memory_shapes(&self) -> HashMap<String, Vec<usize>>;

    fn to_state_dict(&self) -> StateDict;

    /// A line for each chosen tensor of `dict` whose values do not fit the module's type.
    fn out_of_range(&self, dict: &StateDict, chosen: &dyn Fn(&str) -> bool) -> Vec<String>;

    /// Replaces the chosen tensors that `dict` has. Their shapes and ranges must have been checked.
    fn load_unchecked(&mut self, dict: &StateDict, chosen: &dyn Fn(&str) -> bool);
}

impl<M: Module + 'static> Erased for M {
    fn read_values(&self, read: &mut dyn FnMut(&str, bool, View)) {
        walk::visit(self, &mut Read(read));
    }

    fn change_values(
        &mut self,
        chosen: &dyn Fn(&str) -> bool,
        change: &mut dyn FnMut(&str, &mut Floats),
    ) {
        let changed = HashMap::new();
        let mut mapper = Change {
            chosen,
            change,
            changed,
        };
        // Burn maps modules by value, and mapping a clone would copy every weight.
        replace_with_or_abort(self, |module| walk::map(module, &mut mapper));
    }

    fn take_gradients(
        &self,
        gradients: &mut Gradients,
        chosen: &dyn Fn(&str) -> bool,
        take: &mut dyn FnMut(&str, Floats),
    ) {
        let names = HashMap::new();
        walk::visit(
            self,
            &mut Take {
                gradients,
                chosen,
                take,
                names,
            },
        );
    }

    fn leaves(&self, chosen: &dyn Fn(&str) -> bool) -> Vec<Leaf> {
        let mut leaves = Leaves::default();
        walk::visit(self, &mut leaves);
        leaves.found.retain(|leaf| chosen(&leaf.name));
        leaves.found
    }

    fn tied_names(&self) -> HashSet<String> {
        let mut tied = Tied::default();
        walk::visit(self, &mut tied);
        tied.names
    }

    fn detached(&self) -> Box<dyn Weights> {
        Box::new(self.valid())
    }

    fn snapshot(&self) -> Snapshot {
        let mut walker = snapshot::Walker(Snapshot::default());
        walk::visit(self, &mut walker);
        walker.0
    }

    fn restore(&mut self, snapshot: Snapshot) {
        let mut walker = snapshot::Walker(snapshot);
        replace_with_or_abort(self, |module| walk::map(module, &mut walker));
    }

    fn saved_shapes(&self) -> Vec<(String, Vec<usize>)> {
        convert::shapes(self)
    }

    fn memory_shapes(&self) -> HashMap<String, Vec<usize>> {
        let mut shapes = MemoryShapes::default();
        walk::visit(self, &mut shapes);
        shapes.0
    }

    fn to_state_dict(&self) -> StateDict {
        convert::save(self)
    }

    fn out_of_range(&self, dict: &StateDict, chosen: &dyn Fn(&str) -> bool) -> Vec<String> {
        convert::out_of_range(self, dict, chosen)
    }

    fn load_unchecked(&mut self, dict: &StateDict, chosen: &dyn Fn(&str) -> bool) {
        *self = convert::load(self.clone(), dict, chosen);
    }
}

/// Whether `param` holds plain floats: not quantized ones, and at least one.
fn has_values<const D: usize>(param: &Param<Tensor<D>>) -> bool {
    !matches!(param.dtype(), DType::QFloat(_)) && param.shape().num_elements() > 0
}

struct Read<'a>(&'a mut dyn FnMut(&str, bool, View));

impl Visit for Read<'_> {
    fn float<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D>>) {
        if !has_values(param) {
            return;
        }
        let (tensor, trainable) = (param.base().without_autodiff(), param.is_require_grad());
        let is_on_host = !is_gpu(&tensor.device()) && cuda::resident(&tensor).is_none();
        let on_cpu = is_on_host.then(|| tensor.clone().try_into_primitive::<Flex>());
        match on_cpu.iter().flatten().find_map(|tensor| tensor.as_slice()) {
            Some(values) => (self.0)(name, trainable, View::Host(values)),
            None => (self.0)(name, trainable, Floats::new(tensor).view()),
        }
    }
}

struct Change<'a> {
    chosen: &'a dyn Fn(&str) -> bool,
    change: &'a mut dyn FnMut(&str, &mut Floats),
    /// The new value of each trainable parameter, for those that are tied to it.
    changed: HashMap<ParamId, Box<dyn Any>>,
}

impl Map for Change<'_> {
    fn float<const D: usize>(&mut self, name: &str, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let trainable = param.is_require_grad();
        let tied = self.changed.get(&param.id).filter(|_| trainable);
        if let Some(tied) = tied.and_then(|tensor| tensor.downcast_ref::<Tensor<D>>()) {
            return param.map(|_| tied.clone());
        }
        if !(self.chosen)(name) || !has_values(&param) {
            return param;
        }
        let param = param.map(|tensor| {
            let (shape, device, dtype) = (tensor.shape(), tensor.device(), tensor.dtype());
            let mut values = Floats::new(tensor);
            (self.change)(name, &mut values);
            let tensor = values.into_tensor(shape, &device, dtype);
            if trainable {
                tensor.require_grad()
            } else {
                tensor
            }
        });
        if trainable {
            self.changed.insert(param.id, Box::new(param.base()));
        }
        param
    }
}

#[derive(Default)]
struct MemoryShapes(HashMap<String, Vec<usize>>);

impl Visit for MemoryShapes {
    fn float<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D>>) {
        self.0.insert(name.into(), param.shape().to_vec());
    }
}

#[derive(Default)]
struct Tied {
    seen: HashSet<ParamId>,
    names: HashSet<String>,
}

impl Visit for Tied {
    fn float<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D>>) {
        if param.is_require_grad() && !self.seen.insert(param.id) {
            self.names.insert(name.into());
        }
    }
}

#[derive(Default)]
struct Leaves {
    seen: HashSet<ParamId>,
    found: Vec<Leaf>,
}

impl Visit for Leaves {
    fn float<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D>>) {
        if param.is_require_grad() && has_values(param) && self.seen.insert(param.id) {
            let tensor = param.base();
            self.found.push(Leaf {
                name: name.into(),
                len: tensor.shape().num_elements(),
                gpu: Some(tensor.device().without_autodiff()).filter(is_gpu),
                node: node_of(tensor),
            });
        }
    }
}

struct Take<'a> {
    gradients: &'a mut Gradients,
    chosen: &'a dyn Fn(&str) -> bool,
    take: &'a mut dyn FnMut(&str, Floats),
    names: HashMap<ParamId, String>,
}

impl Visit for Take<'_> {
    fn float<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D>>) {
        if !param.is_require_grad() || !has_values(param) {
            return;
        }
        let name = self.names.entry(param.id).or_insert_with(|| name.into());
        if (self.chosen)(name)
            && let Some(gradient) = param.grad_remove(self.gradients)
        {
            (self.take)(name, Floats::new(gradient));
        }
    }
}

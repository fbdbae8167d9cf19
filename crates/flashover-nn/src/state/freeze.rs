//! Keeping some parameters as they are.

use std::collections::HashSet;

use burn::module::{Flag, Module, Param};
use burn::tensor::Tensor;

use super::walk;

/// Stops the gradients of the parameters whose names are `chosen`.
///
/// A layer whose weights are all frozen also leaves training mode, so that a norm layer keeps its
/// statistics. [`Module::freeze`] and [`Module::unfreeze`] do both for a whole module.
pub fn freeze_matching<M: Module>(module: M, chosen: impl Fn(&str) -> bool) -> M {
    let mut layers = Layers {
        chosen: &chosen,
        thawed: Vec::new(),
        all: Vec::new(),
    };
    walk::visit(&module.clone().train(), &mut layers);
    walk::map(module, &mut layers)
}

/// Has every batch norm use its running statistics, and keep them, while its weights go on training.
///
/// That suits fine-tuning on little data, or on batches too small to measure.
pub fn freeze_statistics<M: Module + 'static>(module: M) -> M {
    let names = super::parameter_names(&module);
    let norms = names
        .iter()
        .filter_map(|it| it.strip_suffix("running_mean"));
    let mut norms = Norms(norms.map(layer_of).collect());
    walk::map(module, &mut norms)
}

struct Norms(HashSet<String>);

impl walk::Map for Norms {
    fn float<const D: usize>(&mut self, _: &str, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        param
    }

    fn flag(&mut self, name: &str, flag: Param<Flag>) -> Param<Flag> {
        match self.0.contains(&layer_of(name)) {
            true => flag.with_value(false),
            false => flag,
        }
    }
}

struct Layers<'a> {
    chosen: &'a dyn Fn(&str) -> bool,
    /// The layers that have trainable weights, and those that will keep some.
    all: Vec<String>,
    thawed: Vec<String>,
}

fn layer_of(name: &str) -> String {
    name.rsplit_once('.').map_or("", |(layer, _)| layer).into()
}

impl walk::Visit for Layers<'_> {
    fn float<const D: usize>(&mut self, name: &str, param: &Param<Tensor<D>>) {
        if param.is_require_grad() {
            self.all.push(layer_of(name));
            if !(self.chosen)(name) {
                self.thawed.push(layer_of(name));
            }
        }
    }
}

impl walk::Map for Layers<'_> {
    fn float<const D: usize>(&mut self, name: &str, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        if (self.chosen)(name) {
            param.set_require_grad(false)
        } else {
            param
        }
    }

    fn flag(&mut self, name: &str, flag: Param<Flag>) -> Param<Flag> {
        let layer = layer_of(name);
        let frozen = match self.all.contains(&layer) {
            true => !self.thawed.contains(&layer),
            false => (self.chosen)(name),
        };
        if frozen { flag.with_value(false) } else { flag }
    }
}

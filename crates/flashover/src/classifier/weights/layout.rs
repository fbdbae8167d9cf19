//! The names and shapes of an architecture's tensors, and which of them are its heads.

use std::collections::BTreeMap;

use burn::tensor::Device;
use flashover_models::Architecture;
use flashover_nn::cpu::on_own_threads;
use flashover_nn::state::{StateDict, Weights, parameter_names};
use flashover_train::Result;

use crate::classifier::names::{is_within, root, split_last};

#[derive(Debug)]
pub(super) struct Layout {
    shapes: BTreeMap<String, Vec<usize>>,
    parameters: Vec<String>,
    heads: &'static [&'static str],
}

impl Layout {
    pub fn of(model: &dyn Weights, heads: &'static [&'static str]) -> Self {
        Self {
            shapes: model.saved_shapes().into_iter().collect(),
            parameters: parameter_names(model),
            heads,
        }
    }

    /// That of a model with one class.
    pub fn build(architecture: &Architecture) -> Result<Self> {
        // On other threads, it draws none of the caller's random numbers, and leaves the number of
        // compute threads still to be set.
        Ok(on_own_threads(2, || {
            let model = architecture.build(1, &Device::flex());
            Self::of(&model, architecture.heads())
        })?)
    }

    /// The names of the float parameters and buffers, from the input to the head.
    pub fn parameters(&self) -> &[String] {
        &self.parameters
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.shapes.get(name).map(Vec::as_slice)
    }

    pub fn head(&self) -> &'static str {
        self.heads[0]
    }

    pub fn auxiliary_heads(&self) -> &'static [&'static str] {
        &self.heads[1..]
    }

    /// The shape of the head's weight without the classes: the features, and any kernel's sides.
    pub fn head_input(&self) -> &[usize] {
        let shape = self.shape(&format!("{}.weight", self.head()));
        shape.and_then(|shape| shape.get(1..)).unwrap_or_default()
    }

    /// The layers before the head in its outermost module, such as VGG's `classifier.0` and
    /// `classifier.3`. Users often replace that whole module.
    pub fn hidden_layers(&self) -> Vec<&str> {
        let names = (self.parameters.iter()).filter(|name| root(name) == root(self.head()));
        let mut layers: Vec<_> = names
            .map(|name| split_last(name).0.trim_end_matches('.'))
            .filter(|&layer| layer != self.head())
            .collect();
        layers.dedup();
        layers
    }

    /// Whether `state` has under `prefix` all parameters of `module`, in their shapes.
    pub fn fits(&self, module: &str, state: &StateDict, prefix: &str) -> bool {
        let mut names = (self.parameters.iter()).filter(|name| is_within(name, module));
        names.all(|name| {
            let found = state.get(&format!("{prefix}{name}"));
            found.map(|data| data.shape().as_slice()) == self.shape(name)
        })
    }
}

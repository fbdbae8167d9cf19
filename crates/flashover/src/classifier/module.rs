//! A classifier is its model, as far as Burn can tell. A derived `Module` would put the field's
//! name before each of torchvision's parameter names.

use std::fmt;

use burn::module::{Devices, Module, ModuleMapper, ModuleVisitor};
use burn::tensor::Device;
use flashover_models::Model;

use super::ImageClassifier;

impl ImageClassifier {
    fn map_model(mut self, mut change: impl FnMut(Model) -> Model) -> Self {
        self.model = change(self.model);
        self.others = self.others.into_iter().map(change).collect();
        self
    }
}

impl Module for ImageClassifier {
    fn collect_devices(&self, devices: Devices) -> Devices {
        self.model.collect_devices(devices)
    }

    fn fork(self, device: &Device) -> Self {
        self.map_model(|model| model.fork(device))
    }

    fn to_device(self, device: &Device) -> Self {
        self.map_model(|model| model.to_device(device))
    }

    fn train(self) -> Self {
        self.map_model(Module::train)
    }

    fn valid(&self) -> Self {
        Self {
            model: self.model.valid(),
            others: self.others.iter().map(Module::valid).collect(),
            setup: self.setup.clone(),
        }
    }

    fn materialize(self) -> Self {
        self.map_model(Module::materialize)
    }

    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        self.model.visit(visitor);
    }

    // As in `visit`, the further models of an ensemble are left out: they have the same names.
    fn map<M: ModuleMapper>(mut self, mapper: &mut M) -> Self {
        self.model = self.model.map(mapper);
        self
    }
}

impl fmt::Debug for ImageClassifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ImageClassifier").field(self.card()).finish()
    }
}

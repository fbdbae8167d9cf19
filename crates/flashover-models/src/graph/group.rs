//! Layers under names.

use burn::module::{
    Content, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper, ModuleVisitor,
};
use burn::tensor::Device;
use flashover_nn::ops::Activation;

use super::Layer;

/// How a group's members are connected.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Wiring {
    /// One after the other.
    Chain,
    /// The first member plus the input, or plus the second member, and then the activation.
    Residual(Activation),
    /// Each member takes the input, and their channels are joined.
    Concat,
    /// Each member starts with a batch norm of the input and of the outputs of those before it.
    /// They are joined, and have this many channels in the end.
    Dense(usize),
    /// The input, scaled by what the chain makes of it for each channel.
    Gate,
    /// A chain on the input padded to a multiple of this side, and then cropped again.
    Padded(usize),
    /// The input. Where a pass asks for it, the chain gives logits with this weight in the loss.
    Auxiliary(f32),
}

#[derive(Clone, Debug)]
pub(crate) struct Group {
    pub wiring: Wiring,
    members: Vec<(String, Layer)>,
}

/// Members without names of their own.
pub(crate) fn group(wiring: Wiring, layers: Vec<Layer>) -> Layer {
    let members = layers
        .into_iter()
        .map(|layer| (String::new(), layer))
        .collect();
    Group { wiring, members }.into()
}

/// Puts `name`, unless it is empty, before the paths of `layer`'s parameters.
pub(crate) fn named(name: impl ToString, layer: impl Into<Layer>) -> Layer {
    let (wiring, members) = (Wiring::Chain, vec![(name.to_string(), layer.into())]);
    Group { wiring, members }.into()
}

/// A chain whose members go by their index, like PyTorch's `Sequential`.
pub(crate) fn numbered(layers: impl IntoIterator<Item = Layer>) -> Layer {
    let layers = layers.into_iter().enumerate();
    let members = layers
        .map(|(index, layer)| (index.to_string(), layer))
        .collect();
    Group {
        wiring: Wiring::Chain,
        members,
    }
    .into()
}

/// What visitors are told that a group is.
const KIND: &str = "Struct:Block";

impl Group {
    pub(super) fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.members.iter().map(|(_, layer)| layer)
    }

    pub(super) fn members(&self) -> &[(String, Layer)] {
        &self.members
    }

    pub(super) fn map_members(self, map: &mut dyn FnMut(&str, Layer) -> Layer) -> Self {
        let members = self.members.into_iter().map(|(name, layer)| {
            let layer = map(&name, layer);
            (name, layer)
        });
        Self {
            members: members.collect(),
            ..self
        }
    }
}

impl Module for Group {
    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        for (name, layer) in &self.members {
            if name.is_empty() {
                layer.visit(visitor);
                continue;
            }
            visitor.enter_module(name, KIND);
            layer.visit(visitor);
            visitor.exit_module(name, KIND);
        }
    }

    fn map<M: ModuleMapper>(self, mapper: &mut M) -> Self {
        self.map_members(&mut |name, layer| {
            if name.is_empty() {
                return layer.map(mapper);
            }
            mapper.enter_module(name, KIND);
            let layer = layer.map(mapper);
            mapper.exit_module(name, KIND);
            layer
        })
    }

    fn to_device(self, device: &Device) -> Self {
        self.map_members(&mut |_, layer| layer.to_device(device))
    }

    fn fork(self, device: &Device) -> Self {
        self.map_members(&mut |_, layer| layer.fork(device))
    }

    fn collect_devices(&self, devices: Vec<Device>) -> Vec<Device> {
        self.layers()
            .fold(devices, |devices, layer| layer.collect_devices(devices))
    }

    fn materialize(self) -> Self {
        self.map_members(&mut |_, layer| layer.materialize())
    }

    fn valid(&self) -> Self {
        let members = self
            .members
            .iter()
            .map(|(name, layer)| (name.clone(), layer.valid()));
        Self {
            members: members.collect(),
            wiring: self.wiring,
        }
    }

    fn train(self) -> Self {
        self.map_members(&mut |_, layer| layer.train())
    }
}

impl ModuleDisplayDefault for Group {
    fn content(&self, content: Content) -> Option<Content> {
        let content = content.set_top_level_type(&format!("{:?}", self.wiring));
        let members = self.members.iter();
        members
            .fold(content, |content, (name, layer)| content.add(name, layer))
            .optional()
    }
}

impl ModuleDisplay for Group {}

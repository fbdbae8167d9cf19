//! One type for a model of any family.

use burn::module::{
    Content, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper, ModuleVisitor,
};
use burn::tensor::{Device, Tensor};
use flashover_nn::layers::Linear;

use crate::graph::{Layer, Pass, linear_head};

/// An image classifier, as [`Architecture::build`](crate::Architecture::build) makes it.
#[derive(Clone, Debug)]
pub struct Model(pub(crate) Layer);

/// All that a model gives to be trained on. Each tensor is `[N, classes]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Logits {
    /// What [`Model::forward`] returns.
    pub main: Tensor<2>,
    /// The logits of each auxiliary head, with the weight of their loss.
    pub auxiliary: Vec<(Tensor<2>, f32)>,
}

fn flatten(x: Tensor<4>) -> Tensor<2> {
    x.reshape([0, -1])
}

impl Model {
    /// From normalised `[N, H, W, 3]` images to `[N, classes]` logits.
    ///
    /// # Panics
    /// On images of a size that the architecture [refuses](crate::Architecture::with_image_size),
    /// and in a ViT on any other size than the one that it was built for.
    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        flatten(Pass::default().run(&self.0, images))
    }

    /// [`forward`](Self::forward), which also runs GoogLeNet's and Inception's auxiliary heads.
    pub fn forward_with_auxiliary(&self, images: Tensor<4>) -> Logits {
        let mut pass = Pass::default();
        pass.auxiliary = Some(Vec::new());
        let main = flatten(pass.run(&self.0, images));
        let auxiliary = pass.auxiliary.into_iter().flatten();
        let auxiliary = auxiliary
            .map(|(logits, weight)| (flatten(logits), weight))
            .collect();
        Logits { main, auxiliary }
    }

    /// The pooled features that the head takes, `[N, features]`. It panics as
    /// [`forward`](Self::forward) does.
    pub fn features(&self, images: Tensor<4>) -> Tensor<2> {
        flatten(Pass::default().run_backbone(&self.0, images))
    }

    /// The layer from [`features`](Self::features) to logits. SqueezeNet has none, since it
    /// classifies each pixel before it pools.
    pub fn head(&self) -> Option<&Linear> {
        linear_head(&self.0)
    }

    /// Turns dropout and stochastic depth off, in training too.
    #[must_use]
    pub fn without_dropout(self) -> Self {
        Self(self.0.without_dropout())
    }
}

// By hand, because a derived module would put its field's name before every parameter's.
impl Module for Model {
    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        self.0.visit(visitor);
    }

    fn map<M: ModuleMapper>(self, mapper: &mut M) -> Self {
        Self(self.0.map(mapper))
    }

    fn to_device(self, device: &Device) -> Self {
        Self(self.0.to_device(device))
    }

    fn fork(self, device: &Device) -> Self {
        Self(self.0.fork(device))
    }

    fn collect_devices(&self, devices: Vec<Device>) -> Vec<Device> {
        self.0.collect_devices(devices)
    }

    fn materialize(self) -> Self {
        Self(self.0.materialize())
    }

    fn valid(&self) -> Self {
        Self(self.0.valid())
    }

    fn train(self) -> Self {
        Self(self.0.train())
    }
}

impl ModuleDisplayDefault for Model {
    fn content(&self, content: Content) -> Option<Content> {
        self.0.content(content)
    }
}

impl ModuleDisplay for Model {}

//! One type for a model of any family.

use burn::module::{
    Content, DisplaySettings, Module, ModuleDisplay, ModuleDisplayDefault, ModuleMapper,
    ModuleVisitor,
};
use burn::tensor::{Device, Tensor};
use flashover_nn::Result;
use flashover_nn::graph::{Forward, Value, evaluate};
use flashover_nn::layers::{AnyModule, Linear};

/// A classifier's own module, which [`Model::new`] takes. See [`Architecture::register`](crate::Architecture::register).
pub trait Network: Module + ModuleDisplay + Sync + 'static {
    /// Traces normalised `[N, H, W, 3]` images. Only the outputs that a caller asks for are computed.
    fn forward(&self, images: Value) -> Outputs;

    /// The layer from the features to the logits, if that is a linear one. Fine-tuning fits it first.
    fn head(&self) -> Option<&Linear>;
}

/// What a [`Network`] makes of some images.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outputs {
    /// `[N, H, W, C]` at each stride, from the finest.
    pub maps: Vec<Value>,
    /// The pooled features that the head takes, `[N, features]`.
    pub features: Value,
    /// `[N, classes]`
    pub logits: Value,
    /// The logits of each auxiliary head, with the weight of their loss.
    pub auxiliary: Vec<(Value, f32)>,
}

impl Outputs {
    /// Of `maps` that follow each other at one size, such as a stage's blocks, it keeps the last.
    pub fn new(maps: impl IntoIterator<Item = Value>, features: Value, logits: Value) -> Self {
        let mut maps: Vec<_> = maps.into_iter().collect();
        maps.reverse();
        maps.dedup_by_key(|map| map.dims::<4>()[1..3].to_vec());
        maps.reverse();
        Self {
            maps,
            features,
            logits,
            auxiliary: Vec::new(),
        }
    }

    /// For the usual end of a convolutional net: the average of the last of `maps`, and `head`.
    ///
    /// # Panics
    /// If there is no map.
    #[track_caller]
    pub fn pooled(maps: Vec<Value>, head: &Linear) -> Self {
        let features = maps.last().expect("there is a map").global_average_pool();
        let logits = features.apply(head);
        Self::new(maps, features, logits)
    }

    /// Adds an auxiliary head's `logits`, whose loss counts with `weight`.
    #[must_use]
    pub fn with_auxiliary(mut self, logits: Value, weight: f32) -> Self {
        self.auxiliary.push((logits, weight));
        self
    }
}

/// An image classifier, as [`Architecture::build`](crate::Architecture::build) makes it. [Applied](Value::apply) within another
/// model, it gives its logits.
#[derive(Clone, Debug)]
pub struct Model {
    network: AnyModule,
    forward: fn(&AnyModule, Value) -> Outputs,
    head: fn(&AnyModule) -> Option<&Linear>,
    drops: bool,
}

/// All that a model gives to be trained on. Each tensor is `[N, classes]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Logits {
    /// What [`Model::forward`] returns.
    pub main: Tensor<2>,
    /// The logits of each auxiliary head, with the weight of their loss.
    pub auxiliary: Vec<(Tensor<2>, f32)>,
}

/// A graph that does not fit its images is a bug in the caller, as with any layer.
#[track_caller]
fn expect<T>(outcome: Result<T>) -> T {
    match outcome {
        Ok(tensors) => tensors,
        Err(error) => panic!("{error}"),
    }
}

impl Model {
    /// Hides the type of `network`, whose parameters keep their names. They have at most five axes.
    pub fn new<N: Network>(network: N) -> Self {
        fn own<N: Network>(network: &AnyModule) -> &N {
            network.downcast().expect("it keeps its type")
        }
        Self {
            network: AnyModule::new(network),
            forward: |network, images| own::<N>(network).forward(images),
            head: |network| own::<N>(network).head(),
            drops: true,
        }
    }

    /// Traces it as a part of another model, such as the encoder of a U-Net.
    pub fn outputs(&self, images: Value) -> Outputs {
        let forward = |images| (self.forward)(&self.network, images);
        match self.drops {
            true => forward(images),
            false => images.without_dropout(forward),
        }
    }

    /// From normalised `[N, H, W, 3]` images to `[N, classes]` logits.
    ///
    /// # Panics
    /// On images of a size that the architecture [refuses](crate::Architecture::with_image_size).
    #[track_caller]
    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        expect(self.outputs(Value::input(images)).logits.evaluate())
    }

    /// [`forward`](Self::forward), which also runs GoogLeNet's and Inception's auxiliary heads.
    #[track_caller]
    pub fn forward_with_auxiliary(&self, images: Tensor<4>) -> Logits {
        let Outputs {
            logits, auxiliary, ..
        } = self.outputs(Value::input(images));
        let all = [&logits]
            .into_iter()
            .chain(auxiliary.iter().map(|it| &it.0));
        let tensors = expect(evaluate(all));
        let auxiliary = (auxiliary.iter()).map(|(it, weight)| (expect(tensors.get(it)), *weight));
        Logits {
            main: expect(tensors.get(&logits)),
            auxiliary: auxiliary.collect(),
        }
    }

    /// The pooled features that the head takes, `[N, features]`. It panics as
    /// [`forward`](Self::forward) does.
    #[track_caller]
    pub fn features(&self, images: Tensor<4>) -> Tensor<2> {
        expect(self.outputs(Value::input(images)).features.evaluate())
    }

    /// The last `[N, H, W, C]` at each stride, from the finest. A ViT has one, of its patches. It
    /// panics as [`forward`](Self::forward) does.
    #[track_caller]
    pub fn feature_maps(&self, images: Tensor<4>) -> Vec<Tensor<4>> {
        let maps = self.outputs(Value::input(images)).maps;
        let tensors = expect(evaluate(&maps));
        maps.iter().map(|map| expect(tensors.get(map))).collect()
    }

    /// The layer from [`features`](Self::features) to logits. SqueezeNet has none, since it
    /// classifies each pixel before it pools.
    pub fn head(&self) -> Option<&Linear> {
        (self.head)(&self.network)
    }

    /// Turns dropout and stochastic depth off, in training too.
    #[must_use]
    pub fn without_dropout(mut self) -> Self {
        self.drops = false;
        self
    }

    fn change(self, change: impl FnOnce(AnyModule) -> AnyModule) -> Self {
        let network = change(self.network);
        Self { network, ..self }
    }
}

impl Forward for Model {
    fn forward(&self, images: Value) -> Value {
        self.outputs(images).logits
    }
}

// By hand, because a derived module would put its field's name before every parameter's.
impl Module for Model {
    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        self.network.visit(visitor);
    }

    fn map<M: ModuleMapper>(self, mapper: &mut M) -> Self {
        self.change(|network| network.map(mapper))
    }

    fn to_device(self, device: &Device) -> Self {
        self.change(|network| network.to_device(device))
    }

    fn fork(self, device: &Device) -> Self {
        self.change(|network| network.fork(device))
    }

    fn collect_devices(&self, devices: Vec<Device>) -> Vec<Device> {
        self.network.collect_devices(devices)
    }

    fn materialize(self) -> Self {
        self.change(Module::materialize)
    }

    fn valid(&self) -> Self {
        let network = self.network.valid();
        Self { network, ..*self }
    }

    fn train(self) -> Self {
        self.change(Module::train)
    }
}

impl ModuleDisplayDefault for Model {
    fn content(&self, content: Content) -> Option<Content> {
        self.network.content(content)
    }
}

impl ModuleDisplay for Model {
    fn format(&self, settings: DisplaySettings) -> String {
        self.network.format(settings)
    }
}

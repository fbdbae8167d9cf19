//! Blocks and whole nets that recur.

use burn::module::ModuleDisplay;

use super::prelude::*;

/// A stage's blocks, each given its input channels and stride. Only the first changes the shape.
pub(crate) fn stage<B>(
    [ins, outs]: [usize; 2],
    [depth, stride]: [usize; 2],
    mut block: impl FnMut(usize, usize) -> B,
) -> Vec<B> {
    let shapes = (0..depth).map(|index| if index == 0 { (ins, stride) } else { (outs, 1) });
    shapes.map(|(ins, stride)| block(ins, stride)).collect()
}

/// `module`, with `name` before its parameters' names.
pub(crate) fn named(
    name: &str,
    module: impl Module + ModuleDisplay + Forward + Sync + 'static,
) -> Sequential {
    Sequential::new().with_named(name, module)
}

/// A block of the mobile families, which adds its input where it keeps the shape. As an enum, it
/// adds nothing to its body's names.
#[derive(Module, Debug)]
pub(crate) enum MobileBlock {
    Plain(Sequential),
    Residual(Sequential),
}

/// While training, a residual block's `body` is dropped for the share `drop_rate` of the images.
pub(crate) fn shortcut_if(keeps_shape: bool, body: Sequential, drop_rate: f32) -> MobileBlock {
    match keeps_shape {
        true => MobileBlock::Residual(
            body.with_all((drop_rate > 0.0).then(|| DropPath::new(drop_rate))),
        ),
        false => MobileBlock::Plain(body),
    }
}

impl Forward for MobileBlock {
    fn forward(&self, x: Value) -> Value {
        match self {
            Self::Plain(body) => x.apply(body),
            Self::Residual(body) => x.apply(body) + x,
        }
    }
}

/// Scales each channel by what a small net makes of all channels' averages (Hu et al., 2017).
#[derive(Module, Debug)]
pub(crate) struct SqueezeExcite {
    pub(super) fc1: Conv2d,
    pub(super) fc2: Conv2d,
    #[module(skip)]
    pub(super) activations: [Activation; 2],
}

impl Forward for SqueezeExcite {
    fn forward(&self, x: Value) -> Value {
        excite(x, [&self.fc1, &self.fc2], self.activations)
    }
}

pub(crate) fn excite(
    x: Value,
    [squeeze, expand]: [&Conv2d; 2],
    [hidden, gate]: [Activation; 2],
) -> Value {
    let squeezed = x.apply(&AdaptiveAvgPool2d::new(1)).apply(squeeze);
    x * squeezed.activate(hidden).apply(expand).activate(gate)
}

/// torchvision's usual net: `features`, a pool, and a `classifier` that ends in the head.
#[derive(Module, Debug)]
pub(crate) struct Stacked {
    pub features: Sequential,
    pub pool: AdaptiveAvgPool2d,
    pub classifier: Sequential,
}

impl Stacked {
    /// With the average of each channel between the two.
    pub(crate) fn pooled(features: Sequential, classifier: Sequential) -> Self {
        Self {
            features,
            pool: AdaptiveAvgPool2d::new(1),
            classifier,
        }
    }
}

impl Network for Stacked {
    fn forward(&self, images: Value) -> Outputs {
        let maps = self.features.outputs(images);
        let pooled = maps[maps.len() - 1].apply(&self.pool);
        classify(maps, pooled.flatten_channels_first(), &self.classifier)
    }

    fn head(&self) -> Option<&Linear> {
        self.classifier.last()
    }
}

/// The features are the input of the `classifier`'s last member.
pub(crate) fn classify(maps: Vec<Value>, pooled: Value, classifier: &Sequential) -> Outputs {
    let mut steps = classifier.outputs(pooled.clone());
    let logits = steps.pop().expect("a classifier has a head");
    Outputs::new(maps, steps.pop().unwrap_or(pooled), logits)
}

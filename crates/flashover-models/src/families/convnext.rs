//! ConvNeXt (Liu et al., 2022).

use crate::parts::prelude::*;

const FAMILY: Family = Family::new("convnext", &["classifier.2"]).least_size(32);

#[rustfmt::skip]
pub(super) const VARIANTS: &[Architecture] = &[
    FAMILY.variant("convnext_tiny", |spec| convnext(spec, 96, [3, 3, 9, 3], 0.1)).input(224, 236),
    FAMILY.variant("convnext_small", |spec| convnext(spec, 96, [3, 3, 27, 3], 0.4)).input(224, 230),
    FAMILY.variant("convnext_base", |spec| convnext(spec, 128, [3, 3, 27, 3], 0.5)).input(224, 232),
    FAMILY.variant("convnext_large", |spec| convnext(spec, 192, [3, 3, 27, 3], 0.5)).input(224, 232),
];

#[derive(Module, Debug)]
struct Block {
    block: Sequential,
    layer_scale: Param<Tensor<3>>,
    drop: DropPath,
}

impl Forward for Block {
    fn forward(&self, x: Value) -> Value {
        let scale = x.lift(self.layer_scale.val().reshape([-1]));
        (x.apply(&self.block) * scale).apply(&self.drop) + x
    }
}

impl Block {
    fn new(make: Layers, channels: usize, drop_rate: f32) -> Self {
        let block = Sequential::new()
            .with(make.conv(ConvShape::depthwise(channels, 7).with_bias()))
            // Here torchvision moves the channels last.
            .skip()
            .with(make.layer_norm(channels))
            .with(make.linear(channels, 4 * channels))
            .activation(Gelu)
            .with(make.linear(4 * channels, channels));
        Self {
            block,
            layer_scale: make.filled([channels, 1, 1], 1e-6),
            drop: DropPath::new(drop_rate),
        }
    }
}

fn convnext(spec: Spec, width: usize, depths: [usize; 4], most_drop: f32) -> Model {
    let make = Layers::new(spec)
        .init(Init::Normal(0.02), Init::Normal(0.02), Init::Zeros)
        .eps(1e-6);
    let mut drop_rate = drop_path_rates(most_drop, depths.iter().sum::<usize>() - 1);
    let stem = Sequential::new().with(make.conv(patches(3, width, 4)));
    let mut features = Sequential::new().with(stem.with(make.layer_norm(width)));
    for (index, depth) in depths.into_iter().enumerate() {
        let channels = width << index;
        if index > 0 {
            let downsample = Sequential::new().with(make.layer_norm(channels / 2));
            features =
                features.with(downsample.with(make.conv(patches(channels / 2, channels, 2))));
        }
        let blocks = (0..depth).map(|_| Block::new(make, channels, drop_rate()));
        features = features.with(blocks.collect::<Vec<_>>());
    }
    let classifier = Sequential::new().with(make.layer_norm(8 * width)).skip();
    Model::new(Stacked::pooled(
        features,
        classifier.with(make.head(8 * width)),
    ))
}

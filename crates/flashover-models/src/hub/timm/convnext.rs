//! timm's ConvNeXt.

use crate::hub::Blueprint;
use crate::parts::prelude::*;

/// The name, the first width and the depths. The narrow ones' MLPs are 1×1 convolutions.
const VARIANTS: [(&str, usize, [usize; 4]); 9] = [
    ("convnext_atto", 40, [2, 2, 6, 2]),
    ("convnext_femto", 48, [2, 2, 6, 2]),
    ("convnext_pico", 64, [2, 2, 6, 2]),
    ("convnext_nano", 80, [2, 2, 8, 2]),
    ("convnext_tiny", 96, [3, 3, 9, 3]),
    ("convnext_small", 96, [3, 3, 27, 3]),
    ("convnext_base", 128, [3, 3, 27, 3]),
    ("convnext_large", 192, [3, 3, 27, 3]),
    ("convnext_xlarge", 256, [3, 3, 27, 3]),
];

#[derive(Module, Debug)]
struct ConvNeXt {
    stem: Sequential,
    stages: Sequential,
    head: Sequential,
}

impl Network for ConvNeXt {
    fn forward(&self, images: Value) -> Outputs {
        let maps = self.stages.outputs(images.apply(&self.stem));
        let pooled = maps[maps.len() - 1].global_average_pool();
        classify(maps, pooled, &self.head)
    }

    fn head(&self) -> Option<&Linear> {
        self.head.last()
    }
}

#[derive(Module, Debug)]
struct Block {
    conv_dw: Conv2d,
    norm: LayerNorm,
    mlp: Sequential,
    gamma: Param<Tensor<1>>,
}

impl Forward for Block {
    fn forward(&self, x: Value) -> Value {
        x.apply(&self.conv_dw).apply(&self.norm).apply(&self.mlp) * x.parameter(&self.gamma) + x
    }
}

pub(super) fn read(variant: &str, image_size: usize) -> Option<Blueprint> {
    let (_, width, depths) = VARIANTS.into_iter().find(|it| it.0 == variant)?;
    Some(Blueprint {
        family: Family::new("timm_convnext", &["head.fc"]).least_size(32),
        image_size,
        parameters: 0,
        build: Box::new(move |spec| convnext(spec, width, depths)),
    })
}

fn convnext(spec: Spec, width: usize, depths: [usize; 4]) -> Model {
    let make = Layers::new(spec)
        .init(Init::Normal(0.02), Init::Normal(0.02), Init::Zeros)
        .eps(1e-6);
    let add = |layers: Sequential, name, ins, outs| match width < 96 {
        true => layers.with_named(name, make.conv(Conv2d::new(ins, outs))),
        false => layers.with_named(name, make.linear(ins, outs)),
    };
    let stem = Sequential::new().with(make.conv(patches(3, width, 4)));
    let stages = depths.into_iter().enumerate().map(|(index, depth)| {
        let (channels, mut stage) = (width << index, Sequential::new());
        if index > 0 {
            let downsample = Sequential::new().with(make.layer_norm(channels / 2));
            let downsample = downsample.with(make.conv(patches(channels / 2, channels, 2)));
            stage = stage.with_named("downsample", downsample);
        }
        let block = |_| {
            let up = add(Sequential::new(), "fc1", channels, 4 * channels).activation(Gelu);
            Block {
                conv_dw: make.conv(ConvShape::depthwise(channels, 7).with_bias()),
                norm: make.layer_norm(channels),
                mlp: add(up, "fc2", 4 * channels, channels),
                gamma: make.filled([channels], 1e-6),
            }
        };
        stage.with_named("blocks", (0..depth).map(block).collect::<Vec<_>>())
    });
    Model::new(ConvNeXt {
        stem: stem.with(make.layer_norm(width)),
        stages: Sequential::new().with_all(stages),
        head: named("norm", make.layer_norm(8 * width)).with_named("fc", make.head(8 * width)),
    })
}

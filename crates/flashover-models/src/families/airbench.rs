//! The net of "94% on CIFAR-10 in 3.29 Seconds on a Single GPU" (Jordan, 2024), for 32 px images.

use flashover_nn::state::freeze_matching;

use crate::parts::prelude::*;

const FAMILY: Family = Family::new("airbench", &["fc"]).least_size(9);

pub(super) const VARIANTS: &[Architecture] = &[FAMILY.variant("airbench", airbench).input(32, 32)];

const FEATURES: usize = 256;

#[derive(Module, Debug)]
struct Airbench {
    /// Its weight is not trained, but measured on the images.
    whiten: Conv2d,
    stages: Sequential,
    fc: Linear,
}

impl Network for Airbench {
    fn forward(&self, images: Value) -> Outputs {
        let maps = self.stages.outputs(images.apply(&self.whiten).gelu());
        let largest = maps[maps.len() - 1].apply(&AdaptiveMaxPool2d::new(1));
        let features = largest.flatten_channels_first();
        let logits = features.apply(&self.fc);
        Outputs::new(maps, features, logits)
    }

    fn head(&self) -> Option<&Linear> {
        Some(&self.fc)
    }
}

#[derive(Module, Debug)]
struct Stage {
    conv1: Conv2d,
    pool: MaxPool2d,
    bn1: BatchNorm2d,
    conv2: Conv2d,
    bn2: BatchNorm2d,
}

impl Forward for Stage {
    fn forward(&self, x: Value) -> Value {
        let x = x.apply(&self.conv1).apply(&self.pool);
        let x = x.apply(&self.bn1).gelu();
        x.apply(&self.conv2).apply(&self.bn2).gelu()
    }
}

fn airbench(spec: Spec) -> Model {
    let head_init = Init::Uniform(3f32.sqrt() / FEATURES as f32);
    let make = (Layers::new(spec).init(Init::Identity, head_init, Init::Default))
        .eps(1e-12)
        .momentum(0.4);
    let stages = [[24, 64], [64, FEATURES], [FEATURES; 2]].map(|[ins, outs]| Stage {
        conv1: make.conv(ConvShape::new(ins, outs, 3)),
        pool: MaxPool2d::new(2),
        bn1: make.batch_norm(outs),
        conv2: make.conv(ConvShape::new(outs, outs, 3)),
        bn2: make.batch_norm(outs),
    });
    let net = Airbench {
        whiten: Layers::new(spec).conv(Conv2d::new(3, 24).kernel(2)),
        stages: Sequential::new().with_all(stages),
        fc: make.linear_without_bias(FEATURES, spec.classes),
    };
    let fixed = ["whiten.weight", "bn1.weight", "bn2.weight"];
    Model::new(freeze_matching(net, |name| {
        fixed.iter().any(|end| name.ends_with(end))
    }))
}

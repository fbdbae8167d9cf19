//! A small net for 32 px images: three pairs of 3×3 convolutions, each pair at half the last size.

use crate::parts::prelude::*;

const FAMILY: Family = Family::new("smallnet", &["fc"]);

pub(super) const VARIANTS: &[Architecture] = &[FAMILY.variant("smallnet", smallnet).input(32, 32)];

#[derive(Module, Debug)]
struct SmallNet {
    stages: Sequential,
    fc: Linear,
}

impl Network for SmallNet {
    fn forward(&self, images: Value) -> Outputs {
        Outputs::pooled(self.stages.outputs(images), &self.fc)
    }

    fn head(&self) -> Option<&Linear> {
        Some(&self.fc)
    }
}

#[derive(Module, Debug)]
struct Stage {
    pool: Option<MaxPool2d>,
    conv1: Conv2d,
    bn1: BatchNorm2d,
    conv2: Conv2d,
    bn2: BatchNorm2d,
}

impl Forward for Stage {
    fn forward(&self, x: Value) -> Value {
        let x = x
            .apply(&self.pool)
            .apply(&self.conv1)
            .apply(&self.bn1)
            .relu();
        x.apply(&self.conv2).apply(&self.bn2).relu()
    }
}

fn smallnet(spec: Spec) -> Model {
    let make = Layers::new(spec).init(Init::KaimingFanOut, Init::Default, Init::Default);
    let stages = [[3, 32], [32, 64], [64, 128]].map(|[ins, outs]| Stage {
        // Rounding up lets an image of any size through.
        pool: (ins > 3).then(|| MaxPool2d::new(2).ceil_mode(true)),
        conv1: make.conv(ConvShape::new(ins, outs, 3)),
        bn1: make.batch_norm(outs),
        conv2: make.conv(ConvShape::new(outs, outs, 3)),
        bn2: make.batch_norm(outs),
    });
    Model::new(SmallNet {
        stages: Sequential::new().with_all(stages),
        fc: make.head(128),
    })
}

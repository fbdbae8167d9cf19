//! DenseNet (Huang et al., 2016).

use crate::parts::prelude::*;

const FAMILY: Family = Family::new("densenet", &["classifier"]).least_size(29);

pub(super) const VARIANTS: &[Architecture] = &[
    FAMILY.variant("densenet121", |spec| densenet(spec, 32, [6, 12, 24, 16])),
    FAMILY.variant("densenet161", |spec| densenet(spec, 48, [6, 12, 36, 24])),
    FAMILY.variant("densenet169", |spec| densenet(spec, 32, [6, 12, 32, 32])),
    FAMILY.variant("densenet201", |spec| densenet(spec, 32, [6, 12, 48, 32])),
];

#[derive(Module, Debug)]
struct DenseNet {
    features: Sequential,
    classifier: Linear,
}

impl Network for DenseNet {
    fn forward(&self, images: Value) -> Outputs {
        Outputs::pooled(self.features.outputs(images), &self.classifier)
    }

    fn head(&self) -> Option<&Linear> {
        Some(&self.classifier)
    }
}

#[derive(Module, Debug)]
struct DenseLayer {
    norm1: BatchNorm2d,
    conv1: Conv2d,
    norm2: BatchNorm2d,
    conv2: Conv2d,
}

impl Forward for DenseLayer {
    fn forward(&self, x: Value) -> Value {
        let new = x.apply(&self.norm1).relu().apply(&self.conv1);
        let new = new.apply(&self.norm2).relu().apply(&self.conv2);
        Value::concat([x, new], 3)
    }
}

#[derive(Module, Debug)]
struct Transition {
    norm: BatchNorm2d,
    conv: Conv2d,
}

impl Forward for Transition {
    fn forward(&self, x: Value) -> Value {
        let x = x.apply(&self.norm).relu().apply(&self.conv);
        x.apply(&AvgPool2d::new(2))
    }
}

fn densenet(spec: Spec, growth: usize, depths: [usize; 4]) -> Model {
    let make = Layers::new(spec).init(Init::KaimingFanIn, Init::Default, Init::Zeros);
    let mut channels = 2 * growth;
    let stem = ConvShape::new(3, channels, 7).stride(2);
    let features = make.add_unit(Sequential::new(), ["conv0", "norm0"], stem, Relu);
    let mut features = features.with(MaxPool2d::new(3).stride(2).padding(1));
    for (number, depth) in (1..).zip(depths) {
        let mut block = Sequential::new();
        for number in 1..=depth {
            let layer = DenseLayer {
                norm1: make.batch_norm(channels),
                conv1: make.conv(ConvShape::new(channels, 4 * growth, 1)),
                norm2: make.batch_norm(4 * growth),
                conv2: make.conv(ConvShape::new(4 * growth, growth, 3)),
            };
            block = block.with_named(&format!("denselayer{number}"), layer);
            channels += growth;
        }
        features = features.with_named(&format!("denseblock{number}"), block);
        if number < depths.len() {
            let transition = Transition {
                norm: make.batch_norm(channels),
                conv: make.conv(ConvShape::new(channels, channels / 2, 1)),
            };
            features = features.with_named(&format!("transition{number}"), transition);
            channels /= 2;
        }
    }
    Model::new(DenseNet {
        features: (features.with_named("norm5", make.batch_norm(channels))).activation(Relu),
        classifier: make.head(channels),
    })
}

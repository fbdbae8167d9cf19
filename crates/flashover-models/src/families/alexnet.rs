//! AlexNet (Krizhevsky, 2014).

use crate::parts::prelude::*;

const FAMILY: Family = Family::new("alexnet", &["classifier.6"]).least_size(63);

pub(super) const VARIANTS: &[Architecture] = &[FAMILY.variant("alexnet", alexnet)];

fn alexnet(spec: Spec) -> Model {
    let make = Layers::new(spec);
    let conv = |ins, outs, kernel| make.conv(ConvShape::new(ins, outs, kernel).with_bias());
    let pool = || MaxPool2d::new(3).stride(2);
    let stem = make.conv(Conv2d::new(3, 64).kernel(11).stride(4).padding(2));
    let mut features = Sequential::new().with(stem).activation(Relu).with(pool());
    features = features
        .with(conv(64, 192, 5))
        .activation(Relu)
        .with(pool());
    for [ins, outs] in [[192, 384], [384, 256], [256, 256]] {
        features = features.with(conv(ins, outs, 3)).activation(Relu);
    }
    let mut classifier = Sequential::new();
    for ins in [256 * 6 * 6, 4096] {
        classifier = classifier.with(Dropout::new(0.5));
        classifier = classifier.with(make.linear(ins, 4096)).activation(Relu);
    }
    Model::new(Stacked {
        features: features.with(pool()),
        pool: AdaptiveAvgPool2d::new(6),
        classifier: classifier.with(make.head(4096)),
    })
}

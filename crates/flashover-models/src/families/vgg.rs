//! VGG (Simonyan and Zisserman, 2014), with and without batch norm.

use crate::parts::prelude::*;

const FAMILY: Family = Family::new("vgg", &["classifier.6"]).least_size(32);

pub(super) const VARIANTS: &[Architecture] = &[
    FAMILY.variant("vgg11", |spec| vgg(spec, [1, 1, 2, 2, 2], false)),
    FAMILY.variant("vgg11_bn", |spec| vgg(spec, [1, 1, 2, 2, 2], true)),
    FAMILY.variant("vgg13", |spec| vgg(spec, [2, 2, 2, 2, 2], false)),
    FAMILY.variant("vgg13_bn", |spec| vgg(spec, [2, 2, 2, 2, 2], true)),
    FAMILY.variant("vgg16", |spec| vgg(spec, [2, 2, 3, 3, 3], false)),
    FAMILY.variant("vgg16_bn", |spec| vgg(spec, [2, 2, 3, 3, 3], true)),
    FAMILY.variant("vgg19", |spec| vgg(spec, [2, 2, 4, 4, 4], false)),
    FAMILY.variant("vgg19_bn", |spec| vgg(spec, [2, 2, 4, 4, 4], true)),
];

fn vgg(spec: Spec, depths: [usize; 5], has_norms: bool) -> Model {
    let make = Layers::new(spec).init(Init::KaimingFanOut, Init::Normal(0.01), Init::Zeros);
    let (mut features, mut ins) = (Sequential::new(), 3);
    for (outs, depth) in [64, 128, 256, 512, 512].into_iter().zip(depths) {
        for _ in 0..depth {
            features = features.with(make.conv(ConvShape::new(ins, outs, 3).with_bias()));
            features = features.with_all(has_norms.then(|| make.batch_norm(outs)));
            (features, ins) = (features.activation(Relu), outs);
        }
        features = features.with(MaxPool2d::new(2));
    }
    let mut classifier = Sequential::new();
    for ins in [512 * 7 * 7, 4096] {
        classifier = classifier.with(make.linear(ins, 4096)).activation(Relu);
        classifier = classifier.with(Dropout::new(0.5));
    }
    Model::new(Stacked {
        features,
        pool: AdaptiveAvgPool2d::new(7),
        classifier: classifier.with(make.head(4096)),
    })
}

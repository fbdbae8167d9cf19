//! VGG (Simonyan and Zisserman, 2014), with and without batch norm.

use super::prelude::*;

const FAMILY: Family = Family::new("vgg", &["classifier.6"]).least_size(32);

pub(super) const VARIANTS: &[Architecture] = &[
    FAMILY.variant("vgg11", |kit| vgg(kit, [1, 1, 2, 2, 2], false)),
    FAMILY.variant("vgg11_bn", |kit| vgg(kit, [1, 1, 2, 2, 2], true)),
    FAMILY.variant("vgg13", |kit| vgg(kit, [2, 2, 2, 2, 2], false)),
    FAMILY.variant("vgg13_bn", |kit| vgg(kit, [2, 2, 2, 2, 2], true)),
    FAMILY.variant("vgg16", |kit| vgg(kit, [2, 2, 3, 3, 3], false)),
    FAMILY.variant("vgg16_bn", |kit| vgg(kit, [2, 2, 3, 3, 3], true)),
    FAMILY.variant("vgg19", |kit| vgg(kit, [2, 2, 4, 4, 4], false)),
    FAMILY.variant("vgg19_bn", |kit| vgg(kit, [2, 2, 4, 4, 4], true)),
];

fn vgg(kit: Kit, depths: [usize; 5], has_norms: bool) -> Layer {
    let kit = kit.init(Init::KaimingFanOut, Init::Normal(0.01), Init::Zeros);
    let (mut features, mut ins) = (Vec::new(), 3);
    for (outs, depth) in [64, 128, 256, 512, 512].into_iter().zip(depths) {
        for _ in 0..depth {
            features.push(kit.conv(ConvUnit::new(ins, outs, 3).with_bias()));
            features.extend(has_norms.then(|| kit.batch_norm(outs)));
            features.push(Relu.into());
            ins = outs;
        }
        features.push(MaxPool2d::new(2).into());
    }
    let hidden = |ins| list![kit.linear(ins, 4096), Relu, Dropout::new(0.5)];
    let classifier = [
        hidden(512 * 7 * 7),
        hidden(4096),
        list![kit.linear(4096, kit.classes)],
    ];
    chain![
        features = numbered(features),
        _ = AdaptiveAvgPool2d::new(7),
        _ = flatten(),
        classifier = numbered(classifier.into_iter().flatten()),
    ]
}

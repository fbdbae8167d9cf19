//! AlexNet (Krizhevsky, 2014).

use super::prelude::*;

const FAMILY: Family = Family::new("alexnet", &["classifier.6"]).least_size(63);

pub(super) const VARIANTS: &[Architecture] = &[FAMILY.variant("alexnet", alexnet)];

fn alexnet(kit: Kit) -> Layer {
    let conv = |ins, outs, kernel| kit.conv(ConvUnit::new(ins, outs, kernel).with_bias());
    let pool = || MaxPool2d::new(3).stride(2);
    let stem = kit.conv(Conv2d::new(3, 64).kernel(11).stride(4).padding(2));
    let features = [
        list![stem, Relu, pool()],
        list![conv(64, 192, 5), Relu, pool()],
        list![conv(192, 384, 3), Relu, conv(384, 256, 3), Relu],
        list![conv(256, 256, 3), Relu, pool()],
    ];
    let hidden = |ins| list![Dropout::new(0.5), kit.linear(ins, 4096), Relu];
    let classifier = [
        hidden(256 * 6 * 6),
        hidden(4096),
        list![kit.linear(4096, kit.classes)],
    ];
    chain![
        features = numbered(features.into_iter().flatten()),
        _ = AdaptiveAvgPool2d::new(6),
        _ = flatten(),
        classifier = numbered(classifier.into_iter().flatten()),
    ]
}

//! DenseNet (Huang et al., 2016).

use super::prelude::*;

const FAMILY: Family = Family::new("densenet", &["classifier"]).least_size(29);

pub(super) const VARIANTS: &[Architecture] = &[
    FAMILY.variant("densenet121", |kit| densenet(kit, 32, [6, 12, 24, 16])),
    FAMILY.variant("densenet161", |kit| densenet(kit, 48, [6, 12, 36, 24])),
    FAMILY.variant("densenet169", |kit| densenet(kit, 32, [6, 12, 32, 32])),
    FAMILY.variant("densenet201", |kit| densenet(kit, 32, [6, 12, 48, 32])),
];

fn densenet(kit: Kit, growth: usize, depths: [usize; 4]) -> Layer {
    let kit = kit.init(Init::KaimingFanIn, Init::Default, Init::Zeros);
    let mut channels = 2 * growth;
    let mut features = vec![chain![
        conv0 = kit.conv(ConvUnit::new(3, channels, 7).stride(2)),
        norm0 = kit.batch_norm(channels),
        _ = Relu,
        _ = MaxPool2d::new(3).stride(2).padding(1),
    ]];
    for (number, depth) in (1..).zip(depths) {
        let layer = |index| {
            let layer = dense_layer(kit, channels + index * growth, growth);
            named(format!("denselayer{}", index + 1), layer)
        };
        let layers = (0..depth).map(layer).collect();
        channels += depth * growth;
        let block = group(Wiring::Dense(channels), layers);
        features.push(named(format!("denseblock{number}"), block));
        if number < depths.len() {
            features.push(named(
                format!("transition{number}"),
                transition(kit, channels),
            ));
            channels /= 2;
        }
    }
    features.push(named("norm5", kit.batch_norm(channels)));
    chain![
        features = group(Wiring::Chain, features),
        _ = Relu,
        _ = global_pool(),
        classifier = kit.linear(channels, kit.classes),
    ]
}

fn dense_layer(kit: Kit, ins: usize, growth: usize) -> Layer {
    chain![
        norm1 = kit.batch_norm(ins),
        _ = Relu,
        conv1 = kit.conv(ConvUnit::new(ins, 4 * growth, 1)),
        norm2 = kit.batch_norm(4 * growth),
        _ = Relu,
        conv2 = kit.conv(ConvUnit::new(4 * growth, growth, 3)),
    ]
}

fn transition(kit: Kit, ins: usize) -> Layer {
    chain![
        norm = kit.batch_norm(ins),
        _ = Relu,
        conv = kit.conv(ConvUnit::new(ins, ins / 2, 1)),
        _ = AvgPool2d::new(2),
    ]
}

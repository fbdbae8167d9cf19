//! SqueezeNet (Iandola et al., 2016).

use super::prelude::*;

const FAMILY: Family = Family::new("squeezenet", &["classifier.1"]).least_size(21);

pub(super) const VARIANTS: &[Architecture] = &[
    FAMILY.variant("squeezenet1_0", |kit| squeezenet(kit, [96, 7], [0, 3, 7])),
    FAMILY.variant("squeezenet1_1", |kit| squeezenet(kit, [64, 3], [0, 2, 4])),
];

/// `pools` are the fire modules that have a pool before them.
fn squeezenet(kit: Kit, [mut ins, kernel]: [usize; 2], pools: [usize; 3]) -> Layer {
    let stem =
        with_kaiming(kit, 3 * kernel * kernel).conv(Conv2d::new(3, ins).kernel(kernel).stride(2));
    let mut features = list![stem, Relu];
    for index in 0..8 {
        if pools.contains(&index) {
            features.push(MaxPool2d::new(3).stride(2).ceil_mode(true).into());
        }
        let squeezed = 16 * (index / 2 + 1);
        features.push(fire(kit, ins, squeezed));
        ins = 8 * squeezed;
    }
    let head = kit
        .init(Init::Normal(0.01), Init::Default, Init::Zeros)
        .conv(Conv2d::new(ins, kit.classes));
    chain![
        features = numbered(features),
        classifier = numbered(list![Dropout::new(0.5), head, Relu, global_pool()]),
    ]
}

fn with_kaiming(kit: Kit, fan_in: usize) -> Kit {
    kit.init(
        Init::Uniform((6.0 / fan_in as f32).sqrt()),
        Init::Default,
        Init::Zeros,
    )
}

fn fire(kit: Kit, ins: usize, squeezed: usize) -> Layer {
    let conv = |ins, outs, kernel| {
        with_kaiming(kit, ins * kernel * kernel).conv(ConvUnit::new(ins, outs, kernel).with_bias())
    };
    let expansions = vec![
        named("expand1x1", conv(squeezed, 4 * squeezed, 1)),
        named("expand3x3", conv(squeezed, 4 * squeezed, 3)),
    ];
    chain![
        squeeze = conv(ins, squeezed, 1),
        _ = Relu,
        _ = group(Wiring::Concat, expansions),
        _ = Relu
    ]
}

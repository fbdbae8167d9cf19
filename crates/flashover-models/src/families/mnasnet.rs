//! MnasNet-B1 (Tan et al., 2018).

use super::prelude::*;

const FAMILY: Family = Family::new("mnasnet", &["classifier.1"]);

pub(super) const VARIANTS: &[Architecture] = &[
    FAMILY.variant("mnasnet0_5", |kit| mnasnet(kit, 0.5)),
    FAMILY
        .variant("mnasnet0_75", |kit| mnasnet(kit, 0.75))
        .input(224, 232),
    FAMILY.variant("mnasnet1_0", |kit| mnasnet(kit, 1.0)),
    FAMILY
        .variant("mnasnet1_3", |kit| mnasnet(kit, 1.3))
        .input(224, 232),
];

/// Output channels at width 1, kernel, expansion, depth and stride of each stage.
const STAGES: [[usize; 5]; 6] = [
    [24, 3, 3, 3, 2],
    [40, 5, 3, 3, 2],
    [80, 5, 6, 3, 2],
    [96, 3, 6, 2, 1],
    [192, 5, 6, 4, 2],
    [320, 3, 6, 1, 1],
];

fn mnasnet(kit: Kit, width: f64) -> Layer {
    let head_init = Init::Uniform((3.0 / kit.classes as f32).sqrt());
    let kit = kit
        .init(Init::KaimingFanOut, head_init, Init::Zeros)
        .norms(1e-5, 1.0 - 0.9997);
    let scaled = |channels: usize| divisible(channels as f64 * width, 8);
    let (stem, mut channels) = (scaled(32), scaled(16));
    let mut layers = separable(
        kit,
        ConvUnit::new(3, stem, 3).stride(2),
        ConvUnit::depthwise(stem, 3),
        channels,
    );
    for [outs, kernel, expansion, depth, stride] in STAGES {
        let outs = scaled(outs);
        layers.push(numbered(stage(
            [channels, outs],
            [depth, stride],
            |ins, stride| {
                let depthwise = ConvUnit::depthwise(ins * expansion, kernel).stride(stride);
                let body = separable(kit, ConvUnit::new(ins, ins * expansion, 1), depthwise, outs);
                residual_if(ins == outs && stride == 1, named("layers", numbered(body)))
            },
        )));
        channels = outs;
    }
    layers.extend(kit.normed(ConvUnit::new(channels, 1280, 1), Relu));
    chain![
        layers = numbered(layers),
        _ = global_pool(),
        classifier = numbered(list![Dropout::new(0.2), kit.linear(1280, kit.classes)]),
    ]
}

fn separable(kit: Kit, first: ConvUnit, depthwise: ConvUnit, outs: usize) -> Vec<Layer> {
    let last = ConvUnit::new(depthwise.channels[1], outs, 1);
    let units = [(first, Relu), (depthwise, Relu), (last, Identity)];
    units
        .into_iter()
        .flat_map(|(unit, activation)| kit.normed(unit, activation))
        .collect()
}

//! MobileNet V2 (Sandler et al., 2018) and V3 (Howard et al., 2019).

use super::prelude::*;

const V2: Family = Family::new("mobilenet_v2", &["classifier.1"]);
const V3: Family = Family::new("mobilenet_v3", &["classifier.3"]);

pub(super) const VARIANTS: &[Architecture] = &[
    V2.variant("mobilenet_v2", v2),
    V3.variant("mobilenet_v3_small", |kit| v3(kit, SMALL, 1024)),
    V3.variant("mobilenet_v3_large", |kit| v3(kit, LARGE, 1280)),
];

/// Expansion, output channels, depth and stride of each stage.
const V2_STAGES: [[usize; 4]; 7] = [
    [1, 16, 1, 1],
    [6, 24, 2, 2],
    [6, 32, 3, 2],
    [6, 64, 4, 2],
    [6, 96, 3, 1],
    [6, 160, 3, 2],
    [6, 320, 1, 1],
];

fn v2(kit: Kit) -> Layer {
    let kit = kit.init(Init::KaimingFanOut, Init::Normal(0.01), Init::Zeros);
    let (mut features, mut channels) =
        (vec![kit.unit(ConvUnit::new(3, 32, 3).stride(2), Relu6)], 32);
    for [expansion, outs, depth, stride] in V2_STAGES {
        features.extend(stage([channels, outs], [depth, stride], |ins, stride| {
            let wide = ins * expansion;
            let mut body =
                Vec::from_iter((wide > ins).then(|| kit.unit(ConvUnit::new(ins, wide, 1), Relu6)));
            body.push(kit.unit(ConvUnit::depthwise(wide, 3).stride(stride), Relu6));
            body.extend(kit.normed(ConvUnit::new(wide, outs, 1), Identity));
            residual_if(ins == outs && stride == 1, named("conv", numbered(body)))
        }));
        channels = outs;
    }
    features.push(kit.unit(ConvUnit::new(channels, 1280, 1), Relu6));
    chain![
        features = numbered(features),
        _ = global_pool(),
        classifier = numbered(list![Dropout::new(0.2), kit.linear(1280, kit.classes)]),
    ]
}

/// Kernel, expanded channels, output channels and stride; squeeze-excite; activation.
type Block = ([usize; 4], bool, Activation);

const SMALL: &[Block] = &[
    ([3, 16, 16, 2], true, Relu),
    ([3, 72, 24, 2], false, Relu),
    ([3, 88, 24, 1], false, Relu),
    ([5, 96, 40, 2], true, Hardswish),
    ([5, 240, 40, 1], true, Hardswish),
    ([5, 240, 40, 1], true, Hardswish),
    ([5, 120, 48, 1], true, Hardswish),
    ([5, 144, 48, 1], true, Hardswish),
    ([5, 288, 96, 2], true, Hardswish),
    ([5, 576, 96, 1], true, Hardswish),
    ([5, 576, 96, 1], true, Hardswish),
];

const LARGE: &[Block] = &[
    ([3, 16, 16, 1], false, Relu),
    ([3, 64, 24, 2], false, Relu),
    ([3, 72, 24, 1], false, Relu),
    ([5, 72, 40, 2], true, Relu),
    ([5, 120, 40, 1], true, Relu),
    ([5, 120, 40, 1], true, Relu),
    ([3, 240, 80, 2], false, Hardswish),
    ([3, 200, 80, 1], false, Hardswish),
    ([3, 184, 80, 1], false, Hardswish),
    ([3, 184, 80, 1], false, Hardswish),
    ([3, 480, 112, 1], true, Hardswish),
    ([3, 672, 112, 1], true, Hardswish),
    ([5, 672, 160, 2], true, Hardswish),
    ([5, 960, 160, 1], true, Hardswish),
    ([5, 960, 160, 1], true, Hardswish),
];

fn v3(kit: Kit, blocks: &[Block], hidden: usize) -> Layer {
    let kit = kit
        .init(Init::KaimingFanOut, Init::Normal(0.01), Init::Zeros)
        .norms(1e-3, 0.01);
    let (mut features, mut ins) = (
        vec![kit.unit(ConvUnit::new(3, 16, 3).stride(2), Hardswish)],
        16,
    );
    for &([kernel, wide, outs, stride], excites, activation) in blocks {
        let mut body =
            Vec::from_iter((wide > ins).then(|| kit.unit(ConvUnit::new(ins, wide, 1), activation)));
        body.push(kit.unit(ConvUnit::depthwise(wide, kernel).stride(stride), activation));
        let squeezed = divisible((wide / 4) as f64, 8);
        body.extend(excites.then(|| kit.squeeze_excite([wide, squeezed], [Relu, Hardsigmoid])));
        body.push(kit.unit(ConvUnit::new(wide, outs, 1), Identity));
        features.push(residual_if(
            ins == outs && stride == 1,
            named("block", numbered(body)),
        ));
        ins = outs;
    }
    features.push(kit.unit(ConvUnit::new(ins, 6 * ins, 1), Hardswish));
    let classifier = list![
        kit.linear(6 * ins, hidden),
        Hardswish,
        Dropout::new(0.2),
        kit.linear(hidden, kit.classes)
    ];
    chain![
        features = numbered(features),
        _ = global_pool(),
        classifier = numbered(classifier)
    ]
}

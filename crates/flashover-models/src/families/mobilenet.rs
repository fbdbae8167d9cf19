//! MobileNet V2 (Sandler et al., 2018) and V3 (Howard et al., 2019).

use crate::parts::prelude::*;

const V2: Family = Family::new("mobilenet_v2", &["classifier.1"]);
const V3: Family = Family::new("mobilenet_v3", &["classifier.3"]);

pub(super) const VARIANTS: &[Architecture] = &[
    V2.variant("mobilenet_v2", v2),
    V3.variant("mobilenet_v3_small", |spec| v3(spec, SMALL, 1024)),
    V3.variant("mobilenet_v3_large", |spec| v3(spec, LARGE, 1280)),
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

fn v2(spec: Spec) -> Model {
    let make = Layers::new(spec).init(Init::KaimingFanOut, Init::Normal(0.01), Init::Zeros);
    let stem = make.unit(ConvShape::new(3, 32, 3).stride(2), Relu6);
    let (mut features, mut channels) = (Sequential::new().with(stem), 32);
    for [expansion, outs, depth, stride] in V2_STAGES {
        features = features.with_all(stage([channels, outs], [depth, stride], |ins, stride| {
            let wide = ins * expansion;
            let body = Sequential::new()
                .with_all((wide > ins).then(|| make.unit(ConvShape::new(ins, wide, 1), Relu6)))
                .with(make.unit(ConvShape::depthwise(wide, 3).stride(stride), Relu6));
            let body = make.extend(body, ConvShape::new(wide, outs, 1), Identity);
            shortcut_if(ins == outs && stride == 1, named("conv", body), 0.0)
        }));
        channels = outs;
    }
    let features = features.with(make.unit(ConvShape::new(channels, 1280, 1), Relu6));
    let classifier = Sequential::new().with(Dropout::new(0.2));
    Model::new(Stacked::pooled(features, classifier.with(make.head(1280))))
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

fn v3(spec: Spec, blocks: &[Block], hidden: usize) -> Model {
    let make = Layers::new(spec).init(Init::KaimingFanOut, Init::Normal(0.01), Init::Zeros);
    let make = make.eps(1e-3).momentum(0.01);
    let stem = make.unit(ConvShape::new(3, 16, 3).stride(2), Hardswish);
    let (mut features, mut ins) = (Sequential::new().with(stem), 16);
    for &([kernel, wide, outs, stride], excites, activation) in blocks {
        let squeezed = divisible((wide / 4) as f64, 8);
        let body = Sequential::new()
            .with_all((wide > ins).then(|| make.unit(ConvShape::new(ins, wide, 1), activation)))
            .with(make.unit(
                ConvShape::depthwise(wide, kernel).stride(stride),
                activation,
            ))
            .with_all(excites.then(|| make.squeeze_excite([wide, squeezed], [Relu, Hardsigmoid])))
            .with(make.unit(ConvShape::new(wide, outs, 1), Identity));
        features = features.with(shortcut_if(
            ins == outs && stride == 1,
            named("block", body),
            0.0,
        ));
        ins = outs;
    }
    let features = features.with(make.unit(ConvShape::new(ins, 6 * ins, 1), Hardswish));
    let classifier = Sequential::new()
        .with(make.linear(6 * ins, hidden))
        .activation(Hardswish)
        .with(Dropout::new(0.2))
        .with(make.head(hidden));
    Model::new(Stacked::pooled(features, classifier))
}

//! EfficientNet (Tan and Le, 2019) and EfficientNetV2 (Tan and Le, 2021).

use crate::parts::prelude::*;

const V1: Family = Family::new("efficientnet", &["classifier.1"]).bicubic();
const V2: Family = Family::new("efficientnet_v2", &["classifier.1"]);

/// A batch norm's epsilon and momentum.
const USUAL: [f64; 2] = [1e-5, 0.1];
const SLOW: [f64; 2] = [1e-3, 0.01];
const OF_V2: [f64; 2] = [1e-3, 0.1];

#[rustfmt::skip]
pub(super) const VARIANTS: &[Architecture] = &[
    V1.variant("efficientnet_b0", |spec| efficientnet(spec, Plan::v1(0), USUAL, 0.2)),
    V1.variant("efficientnet_b1", |spec| efficientnet(spec, Plan::v1(1), USUAL, 0.2)).input(240, 256),
    V1.variant("efficientnet_b2", |spec| efficientnet(spec, Plan::v1(2), USUAL, 0.3)).input(288, 288),
    V1.variant("efficientnet_b3", |spec| efficientnet(spec, Plan::v1(3), USUAL, 0.3)).input(300, 320),
    V1.variant("efficientnet_b4", |spec| efficientnet(spec, Plan::v1(4), USUAL, 0.4)).input(380, 384),
    V1.variant("efficientnet_b5", |spec| efficientnet(spec, Plan::v1(5), SLOW, 0.4)).input(456, 456),
    V1.variant("efficientnet_b6", |spec| efficientnet(spec, Plan::v1(6), SLOW, 0.5)).input(528, 528),
    V1.variant("efficientnet_b7", |spec| efficientnet(spec, Plan::v1(7), SLOW, 0.5)).input(600, 600),
    V2.variant("efficientnet_v2_s", |spec| efficientnet(spec, Plan::v2(SMALL), OF_V2, 0.2)).input(384, 384),
    V2.variant("efficientnet_v2_m", |spec| efficientnet(spec, Plan::v2(MEDIUM), OF_V2, 0.3)).input(480, 480),
    V2.bicubic().variant("efficientnet_v2_l", |spec| efficientnet(spec, Plan::v2(LARGE), OF_V2, 0.4)).input(480, 480),
];

/// The factors of the width and of the depth, from B0 on.
#[rustfmt::skip]
pub(crate) const SCALES: [[f64; 2]; 8] =
    [[1.0, 1.0], [1.0, 1.1], [1.1, 1.2], [1.2, 1.4], [1.4, 1.8], [1.6, 2.2], [1.8, 2.6], [2.0, 3.1]];

/// The expansion, kernel, output channels and depth of each stage of B0.
#[rustfmt::skip]
const B0: [[usize; 4]; 7] =
    [[1, 3, 16, 1], [6, 3, 24, 2], [6, 5, 40, 2], [6, 3, 80, 3], [6, 5, 112, 3], [6, 5, 192, 4], [6, 3, 320, 1]];

/// The output channels and the depth of each stage of V2.
#[rustfmt::skip]
pub(crate) const SMALL: &[[usize; 2]] = &[[24, 2], [48, 4], [64, 4], [128, 6], [160, 9], [256, 15]];
#[rustfmt::skip]
pub(crate) const MEDIUM: &[[usize; 2]] = &[[24, 3], [48, 5], [80, 5], [160, 7], [176, 14], [304, 18], [512, 5]];
#[rustfmt::skip]
pub(crate) const LARGE: &[[usize; 2]] = &[[32, 4], [64, 7], [96, 7], [192, 10], [224, 19], [384, 25], [640, 7]];

const STRIDES: [usize; 7] = [1, 2, 2, 2, 1, 2, 1];

/// The shape of a whole net.
#[derive(Debug)]
pub(crate) struct Plan {
    pub stem: usize,
    pub stages: Vec<Stage>,
    pub features: usize,
}

#[derive(Debug)]
pub(crate) struct Stage {
    /// Whether one full convolution stands for the expansion and the depthwise one.
    pub is_fused: bool,
    pub expansion: usize,
    pub kernel: usize,
    pub stride: usize,
    pub outs: usize,
    pub depth: usize,
}

impl Plan {
    pub(crate) fn v1(number: usize) -> Self {
        let [width, deepening] = SCALES[number];
        let scaled = |channels: usize| divisible(channels as f64 * width, 8);
        let stage = |([expansion, kernel, outs, depth], stride): ([usize; 4], _)| Stage {
            is_fused: false,
            expansion,
            kernel,
            stride,
            outs: scaled(outs),
            depth: (depth as f64 * deepening).ceil() as usize,
        };
        Self {
            stem: scaled(32),
            stages: B0.into_iter().zip(STRIDES).map(stage).collect(),
            features: 4 * scaled(320),
        }
    }

    pub(crate) fn v2(stages: &[[usize; 2]]) -> Self {
        let stage = |(index, &[outs, depth]): (usize, &[usize; 2])| Stage {
            is_fused: index < 3,
            expansion: [1, 4, 4, 4, 6, 6, 6][index],
            kernel: 3,
            stride: STRIDES[index],
            outs,
            depth,
        };
        Self {
            stem: stages[0][0],
            stages: stages.iter().enumerate().map(stage).collect(),
            features: 1280,
        }
    }
}

fn efficientnet(spec: Spec, plan: Plan, [epsilon, momentum]: [f64; 2], dropout: f64) -> Model {
    let head_init = Init::Uniform((spec.classes as f32).sqrt().recip());
    let make = Layers::new(spec).init(Init::KaimingFanOut, head_init, Init::Zeros);
    let (make, mut channels) = (make.eps(epsilon).momentum(momentum), plan.stem);
    let mut drop_rate = drop_path_rates(0.2, plan.stages.iter().map(|stage| stage.depth).sum());
    let stem = make.unit(ConvShape::new(3, channels, 3).stride(2), Silu);
    let mut features = Sequential::new().with(stem);
    for it in &plan.stages {
        features = features.with(stage(
            [channels, it.outs],
            [it.depth, it.stride],
            |ins, stride| {
                let block = Sequential::new().with_named("block", body(make, it, ins, stride));
                shortcut_if(ins == it.outs && stride == 1, block, drop_rate())
            },
        ));
        channels = it.outs;
    }
    let features = features.with(make.unit(ConvShape::new(channels, plan.features, 1), Silu));
    let classifier = Sequential::new().with(Dropout::new(dropout));
    Model::new(Stacked::pooled(
        features,
        classifier.with(make.head(plan.features)),
    ))
}

fn body(make: Layers, stage: &Stage, ins: usize, stride: usize) -> Sequential {
    let (wide, body) = (ins * stage.expansion, Sequential::new());
    let full = |outs| make.unit(ConvShape::new(ins, outs, stage.kernel).stride(stride), Silu);
    let body = match stage.is_fused {
        true if wide == ins => return body.with(full(stage.outs)),
        true => body.with(full(wide)),
        false => body
            .with_all((wide > ins).then(|| make.unit(ConvShape::new(ins, wide, 1), Silu)))
            .with(make.unit(
                ConvShape::depthwise(wide, stage.kernel).stride(stride),
                Silu,
            ))
            .with(make.squeeze_excite([wide, ins / 4], [Silu, Sigmoid])),
    };
    body.with(make.unit(ConvShape::new(wide, stage.outs, 1), Identity))
}

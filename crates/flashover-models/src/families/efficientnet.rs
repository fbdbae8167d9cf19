//! EfficientNet (Tan and Le, 2019) and EfficientNetV2 (Tan and Le, 2021).

use super::prelude::*;

const V1: Family = Family::new("efficientnet", &["classifier.1"]).bicubic();
const V2: Family = Family::new("efficientnet_v2", &["classifier.1"]);

#[rustfmt::skip]
pub(super) const VARIANTS: &[Architecture] = &[
    V1.variant("efficientnet_b0", |kit| v1(kit, 1.0, 1.0, 0.2)),
    V1.variant("efficientnet_b1", |kit| v1(kit, 1.0, 1.1, 0.2)).input(240, 256),
    V1.variant("efficientnet_b2", |kit| v1(kit, 1.1, 1.2, 0.3)).input(288, 288),
    V1.variant("efficientnet_b3", |kit| v1(kit, 1.2, 1.4, 0.3)).input(300, 320),
    V1.variant("efficientnet_b4", |kit| v1(kit, 1.4, 1.8, 0.4)).input(380, 384),
    V1.variant("efficientnet_b5", |kit| v1(kit.norms(1e-3, 0.01), 1.6, 2.2, 0.4)).input(456, 456),
    V1.variant("efficientnet_b6", |kit| v1(kit.norms(1e-3, 0.01), 1.8, 2.6, 0.5)).input(528, 528),
    V1.variant("efficientnet_b7", |kit| v1(kit.norms(1e-3, 0.01), 2.0, 3.1, 0.5)).input(600, 600),
    V2.variant("efficientnet_v2_s", |kit| v2(kit, &[[24, 2], [48, 4], [64, 4], [128, 6], [160, 9], [256, 15]], 0.2)).input(384, 384),
    V2.variant("efficientnet_v2_m", |kit| v2(kit, &[[24, 3], [48, 5], [80, 5], [160, 7], [176, 14], [304, 18], [512, 5]], 0.3)).input(480, 480),
    V2.bicubic().variant("efficientnet_v2_l", |kit| v2(kit, &[[32, 4], [64, 7], [96, 7], [192, 10], [224, 19], [384, 25], [640, 7]], 0.4)).input(480, 480),
];

struct Stage {
    /// Whether one full convolution stands for the expansion and the depthwise one.
    is_fused: bool,
    expansion: usize,
    kernel: usize,
    outs: usize,
    depth: usize,
}

const STRIDES: [usize; 7] = [1, 2, 2, 2, 1, 2, 1];

fn v1(kit: Kit, width: f64, deepening: f64, dropout: f64) -> Layer {
    let scaled = |channels: usize| divisible(channels as f64 * width, 8);
    let base = [
        [1, 3, 16, 1],
        [6, 3, 24, 2],
        [6, 5, 40, 2],
        [6, 3, 80, 3],
        [6, 5, 112, 3],
        [6, 5, 192, 4],
        [6, 3, 320, 1],
    ];
    let stages = base.map(|[expansion, kernel, outs, depth]| Stage {
        is_fused: false,
        expansion,
        kernel,
        outs: scaled(outs),
        depth: (depth as f64 * deepening).ceil() as usize,
    });
    efficientnet(kit, [scaled(32), 4 * scaled(320)], &stages, dropout)
}

/// `stages` are output channels and depths.
fn v2(kit: Kit, stages: &[[usize; 2]], dropout: f64) -> Layer {
    let stage = |(index, &[outs, depth]): (usize, &[usize; 2])| Stage {
        is_fused: index < 3,
        expansion: [1, 4, 4, 4, 6, 6, 6][index],
        kernel: 3,
        outs,
        depth,
    };
    let stages: Vec<_> = stages.iter().enumerate().map(stage).collect();
    efficientnet(
        kit.norms(1e-3, 0.1),
        [stages[0].outs, 1280],
        &stages,
        dropout,
    )
}

fn efficientnet(
    kit: Kit,
    [mut channels, last]: [usize; 2],
    stages: &[Stage],
    dropout: f64,
) -> Layer {
    let head_init = Init::Uniform((kit.classes as f32).sqrt().recip());
    let kit = kit.init(Init::KaimingFanOut, head_init, Init::Zeros);
    let mut drop_rate = rising(0.2, stages.iter().map(|stage| stage.depth).sum());
    let mut features = vec![kit.unit(ConvUnit::new(3, channels, 3).stride(2), Silu)];
    for (plan, stride) in stages.iter().zip(STRIDES) {
        features.push(numbered(stage(
            [channels, plan.outs],
            [plan.depth, stride],
            |ins, stride| {
                let (body, drop) = (
                    named("block", numbered(block(kit, plan, ins, stride))),
                    DropPath::new(drop_rate()),
                );
                if ins == plan.outs && stride == 1 {
                    residual(chain![_ = body, _ = drop])
                } else {
                    body
                }
            },
        )));
        channels = plan.outs;
    }
    features.push(kit.unit(ConvUnit::new(channels, last, 1), Silu));
    chain![
        features = numbered(features),
        _ = global_pool(),
        classifier = numbered(list![Dropout::new(dropout), kit.linear(last, kit.classes)]),
    ]
}

fn block(kit: Kit, plan: &Stage, ins: usize, stride: usize) -> Vec<Layer> {
    let (wide, mut body) = (ins * plan.expansion, Vec::new());
    if plan.is_fused && wide == ins {
        return vec![kit.unit(
            ConvUnit::new(ins, plan.outs, plan.kernel).stride(stride),
            Silu,
        )];
    }
    if plan.is_fused {
        body.push(kit.unit(ConvUnit::new(ins, wide, plan.kernel).stride(stride), Silu));
    } else {
        body.extend((wide > ins).then(|| kit.unit(ConvUnit::new(ins, wide, 1), Silu)));
        body.push(kit.unit(ConvUnit::depthwise(wide, plan.kernel).stride(stride), Silu));
        body.push(kit.squeeze_excite([wide, ins / 4], [Silu, Sigmoid]));
    }
    body.push(kit.unit(ConvUnit::new(wide, plan.outs, 1), Identity));
    body
}

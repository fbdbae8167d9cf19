//! ShuffleNet V2 (Ma et al., 2018).

use flashover_nn::ops::{select_channels, shuffle_channels};

use super::prelude::*;

const FAMILY: Family = Family::new("shufflenet_v2", &["fc"]);

#[rustfmt::skip]
pub(super) const VARIANTS: &[Architecture] = &[
    FAMILY.variant("shufflenet_v2_x0_5", |kit| shufflenet(kit, 48, 1024)),
    FAMILY.variant("shufflenet_v2_x1_0", |kit| shufflenet(kit, 116, 1024)),
    FAMILY.variant("shufflenet_v2_x1_5", |kit| shufflenet(kit, 176, 1024)).input(224, 232),
    FAMILY.variant("shufflenet_v2_x2_0", |kit| shufflenet(kit, 244, 2048)).input(224, 232),
];

fn shufflenet(kit: Kit, width: usize, features: usize) -> Layer {
    let stage = |ins, outs, depth| {
        numbered(stage([ins, outs], [depth, 2], |ins, stride| {
            unit(kit, [ins, outs], stride)
        }))
    };
    chain![
        conv1 = kit.unit(ConvUnit::new(3, 24, 3).stride(2), Relu),
        _ = MaxPool2d::new(3).stride(2).padding(1),
        stage2 = stage(24, width, 4),
        stage3 = stage(width, 2 * width, 8),
        stage4 = stage(2 * width, 4 * width, 4),
        conv5 = kit.unit(ConvUnit::new(4 * width, features, 1), Relu),
        _ = global_pool(),
        fc = kit.linear(features, kit.classes),
    ]
}

/// At stride 1, half of the channels pass untouched. At stride 2, both branches take them all.
fn unit(kit: Kit, [ins, outs]: [usize; 2], stride: usize) -> Layer {
    let half = outs / 2;
    let separable = |ins| {
        let depthwise = kit.normed(ConvUnit::depthwise(ins, 3).stride(stride), Identity);
        depthwise
            .into_iter()
            .chain(kit.normed(ConvUnit::new(ins, half, 1), Relu))
    };
    let second = |ins| {
        numbered(
            kit.normed(ConvUnit::new(ins, half, 1), Relu)
                .into_iter()
                .chain(separable(half)),
        )
    };
    let branches = if stride == 1 {
        let front = function(|x| {
            let half = x.dims()[3] / 2;
            select_channels(x, 0..half)
        });
        let back = function(|x| {
            let all = x.dims()[3];
            select_channels(x, all / 2..all)
        });
        vec![front, chain![_ = back, branch2 = second(half)]]
    } else {
        vec![
            named("branch1", numbered(separable(ins))),
            named("branch2", second(ins)),
        ]
    };
    chain![
        _ = group(Wiring::Concat, branches),
        _ = function(|x| shuffle_channels(x, 2))
    ]
}

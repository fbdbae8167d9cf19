//! A small net for 32 px images: three pairs of 3×3 convolutions, each pair at half the last size.

use super::prelude::*;

const FAMILY: Family = Family::new("smallnet", &["fc"]);

pub(super) const VARIANTS: &[Architecture] = &[FAMILY.variant("smallnet", smallnet).input(32, 32)];

fn smallnet(kit: Kit) -> Layer {
    let kit = kit.init(Init::KaimingFanOut, Init::Default, Init::Default);
    let pair = |ins, outs| {
        chain![
            conv1 = kit.conv(ConvUnit::new(ins, outs, 3)),
            bn1 = kit.batch_norm(outs),
            _ = Relu,
            conv2 = kit.conv(ConvUnit::new(outs, outs, 3)),
            bn2 = kit.batch_norm(outs),
            _ = Relu,
        ]
    };
    // Rounding up lets an image of any size through.
    let pooled = |ins| {
        chain![
            _ = MaxPool2d::new(2).ceil_mode(true),
            _ = pair(ins, 2 * ins)
        ]
    };
    chain![
        stages = numbered([pair(3, 32), pooled(32), pooled(64)]),
        _ = global_pool(),
        fc = kit.linear(128, kit.classes),
    ]
}

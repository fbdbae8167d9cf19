//! RegNet (Radosavovic et al., 2020): X, and Y with squeeze-excite.

use super::prelude::*;

const X: Family = Family::new("regnet_x", &["fc"]);
const Y: Family = Family::new("regnet_y", &["fc"]);

/// The stages' widths and depths, and the width of a group, as the paper's rule gives them.
#[rustfmt::skip]
pub(super) const VARIANTS: &[Architecture] = &[
    X.variant("regnet_x_400mf", |kit| x(kit, [32, 64, 160, 400], [1, 2, 7, 12], 16)),
    X.variant("regnet_x_800mf", |kit| x(kit, [64, 128, 288, 672], [1, 3, 7, 5], 16)),
    X.variant("regnet_x_1_6gf", |kit| x(kit, [72, 168, 408, 912], [2, 4, 10, 2], 24)),
    X.variant("regnet_x_3_2gf", |kit| x(kit, [96, 192, 432, 1008], [2, 6, 15, 2], 48)),
    X.variant("regnet_x_8gf", |kit| x(kit, [80, 240, 720, 1920], [2, 5, 15, 1], 120)),
    X.variant("regnet_x_16gf", |kit| x(kit, [256, 512, 896, 2048], [2, 6, 13, 1], 128)),
    X.variant("regnet_x_32gf", |kit| x(kit, [336, 672, 1344, 2520], [2, 7, 13, 1], 168)),
    Y.variant("regnet_y_400mf", |kit| y(kit, [48, 104, 208, 440], [1, 3, 6, 6], 8)),
    Y.variant("regnet_y_800mf", |kit| y(kit, [64, 144, 320, 784], [1, 3, 8, 2], 16)),
    Y.variant("regnet_y_1_6gf", |kit| y(kit, [48, 120, 336, 888], [2, 6, 17, 2], 24)),
    Y.variant("regnet_y_3_2gf", |kit| y(kit, [72, 216, 576, 1512], [2, 5, 13, 1], 24)),
    Y.variant("regnet_y_8gf", |kit| y(kit, [224, 448, 896, 2016], [2, 4, 10, 1], 56)),
    Y.variant("regnet_y_16gf", |kit| y(kit, [224, 448, 1232, 3024], [2, 4, 11, 1], 112)),
    Y.variant("regnet_y_32gf", |kit| y(kit, [232, 696, 1392, 3712], [2, 5, 12, 1], 232)),
    Y.bicubic().variant("regnet_y_128gf", |kit| y(kit, [528, 1056, 2904, 7392], [2, 7, 17, 1], 264)).input(384, 384),
];

fn x(kit: Kit, widths: [usize; 4], depths: [usize; 4], group_width: usize) -> Layer {
    regnet(kit, [widths, depths], group_width, false)
}

fn y(kit: Kit, widths: [usize; 4], depths: [usize; 4], group_width: usize) -> Layer {
    regnet(kit, [widths, depths], group_width, true)
}

fn regnet(kit: Kit, [widths, depths]: [[usize; 4]; 2], group_width: usize, excites: bool) -> Layer {
    let kit = kit.init(Init::KaimingFanOut, Init::Normal(0.01), Init::Default);
    let (mut stages, mut channels) = (Vec::new(), 32);
    for (number, (outs, depth)) in (1..).zip(widths.into_iter().zip(depths)) {
        let groups = outs / group_width.min(outs);
        let blocks = stage([channels, outs], [depth, 2], |ins, stride| {
            block(
                kit,
                ins,
                ConvUnit::new(outs, outs, 3).stride(stride).groups(groups),
                excites,
            )
        });
        let name = |(index, block)| named(format!("block{number}-{index}"), block);
        let blocks = blocks.into_iter().enumerate().map(name).collect();
        stages.push(named(
            format!("block{number}"),
            group(Wiring::Chain, blocks),
        ));
        channels = outs;
    }
    chain![
        stem = kit.unit(ConvUnit::new(3, 32, 3).stride(2), Relu),
        trunk_output = group(Wiring::Chain, stages),
        _ = global_pool(),
        fc = Kit {
            bias_init: Init::Zeros,
            ..kit
        }
        .linear(channels, kit.classes),
    ]
}

fn block(kit: Kit, ins: usize, grouped: ConvUnit, excites: bool) -> Layer {
    let outs = grouped.channels[1];
    let body = chain![
        a = kit.unit(ConvUnit::new(ins, outs, 1), Relu),
        b = kit.unit(grouped, Relu),
        se = if excites {
            kit.squeeze_excite([outs, ins / 4], [Relu, Sigmoid])
        } else {
            chain![]
        },
        c = kit.unit(ConvUnit::new(outs, outs, 1), Identity),
    ];
    let (mut paths, projection) = (
        vec![named("f", body)],
        ConvUnit::new(ins, outs, 1).stride(grouped.stride),
    );
    paths.extend(
        projection
            .changes_shape()
            .then(|| named("proj", kit.unit(projection, Identity))),
    );
    group(Wiring::Residual(Relu), paths)
}

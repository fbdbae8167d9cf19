//! ConvNeXt (Liu et al., 2022).

use super::prelude::*;
use crate::graph::scale::LayerScale;

const FAMILY: Family = Family::new("convnext", &["classifier.2"]).least_size(32);

#[rustfmt::skip]
pub(super) const VARIANTS: &[Architecture] = &[
    FAMILY.variant("convnext_tiny", |kit| convnext(kit, 96, [3, 3, 9, 3], 0.1)).input(224, 236),
    FAMILY.variant("convnext_small", |kit| convnext(kit, 96, [3, 3, 27, 3], 0.4)).input(224, 230),
    FAMILY.variant("convnext_base", |kit| convnext(kit, 128, [3, 3, 27, 3], 0.5)).input(224, 232),
    FAMILY.variant("convnext_large", |kit| convnext(kit, 192, [3, 3, 27, 3], 0.5)).input(224, 232),
];

fn convnext(kit: Kit, width: usize, depths: [usize; 4], most_drop: f32) -> Layer {
    let kit = Kit {
        epsilon: 1e-6,
        ..kit.init(Init::Normal(0.02), Init::Normal(0.02), Init::Zeros)
    };
    let patches = |ins, outs, side| kit.conv(Conv2d::new(ins, outs).kernel(side).stride(side));
    let mut drop_rate = rising(most_drop, depths.iter().sum::<usize>() - 1);
    let mut features = vec![numbered([patches(3, width, 4), kit.layer_norm(width)])];
    for (index, depth) in depths.into_iter().enumerate() {
        let channels = width << index;
        if index > 0 {
            features.push(numbered([
                kit.layer_norm(channels / 2),
                patches(channels / 2, channels, 2),
            ]));
        }
        features.push(numbered(
            (0..depth).map(|_| block(kit, channels, drop_rate())),
        ));
    }
    let classifier = [
        kit.layer_norm(8 * width),
        chain![],
        kit.linear(8 * width, kit.classes),
    ];
    chain![
        features = numbered(features),
        _ = global_pool(),
        classifier = numbered(classifier)
    ]
}

/// The gap is where torchvision moves the channels last.
fn block(kit: Kit, channels: usize, drop_rate: f32) -> Layer {
    let layers = list![
        kit.conv(ConvUnit::depthwise(channels, 7).with_bias()),
        chain![],
        kit.layer_norm(channels),
        kit.linear(channels, 4 * channels),
        Gelu,
        kit.linear(4 * channels, channels),
    ];
    residual(chain![
        block = numbered(layers),
        _ = LayerScale::new(channels, 1e-6, kit.device),
        _ = DropPath::new(drop_rate),
    ])
}

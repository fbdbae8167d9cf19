//! Swin Transformer (Liu et al., 2021) and V2 (Liu et al., 2021).

use flashover_nn::ops::Attention;

use super::prelude::*;
use crate::graph::attention::{RelativeAttention, SwinV2Attention, Windows};
use Version::{One, Two};

const V1: Family = Family::new("swin", &["head"]).bicubic().least_size(4);
const V2: Family = Family::new("swin_v2", &["head"]).bicubic().least_size(4);

#[rustfmt::skip]
pub(super) const VARIANTS: &[Architecture] = &[
    V1.variant("swin_t", |kit| swin(kit, One, 96, [2, 2, 6, 2], 0.2)).input(224, 232),
    V1.variant("swin_s", |kit| swin(kit, One, 96, [2, 2, 18, 2], 0.3)).input(224, 246),
    V1.variant("swin_b", |kit| swin(kit, One, 128, [2, 2, 18, 2], 0.5)).input(224, 238),
    V2.variant("swin_v2_t", |kit| swin(kit, Two, 96, [2, 2, 6, 2], 0.2)).input(256, 260),
    V2.variant("swin_v2_s", |kit| swin(kit, Two, 96, [2, 2, 18, 2], 0.3)).input(256, 260),
    V2.variant("swin_v2_b", |kit| swin(kit, Two, 128, [2, 2, 18, 2], 0.5)).input(256, 272),
];

const HEAD_LEN: usize = 32;

/// The second has cosine attention in larger windows, and its norms after each layer.
#[derive(Clone, Copy)]
enum Version {
    One,
    Two,
}

fn swin(kit: Kit, version: Version, width: usize, depths: [usize; 4], most_drop: f32) -> Layer {
    let patches = kit.conv(Conv2d::new(3, width).kernel(4).stride(4));
    let kit = kit.init(Init::Default, Init::Normal(0.02), Init::Zeros);
    let mut drop_rate = rising(most_drop, depths.iter().sum::<usize>() - 1);
    let mut features = vec![numbered([patches, chain![], kit.layer_norm(width)])];
    for (index, depth) in depths.into_iter().enumerate() {
        let channels = width << index;
        features.extend((index > 0).then(|| merge_patches(kit, version, channels)));
        let block = |index| block(kit, version, channels, index % 2 == 1, drop_rate());
        features.push(numbered((0..depth).map(block)));
    }
    chain![
        features = numbered(features),
        norm = kit.layer_norm(8 * width),
        _ = global_pool(),
        head = kit.linear(8 * width, kit.classes),
    ]
}

fn block(kit: Kit, version: Version, channels: usize, is_shifted: bool, drop_rate: f32) -> Layer {
    let (side, heads) = (
        if matches!(version, One) { 7 } else { 8 },
        channels / HEAD_LEN,
    );
    let attention = if is_shifted {
        Attention::ShiftedWindows(side)
    } else {
        Attention::Windows(side)
    };
    let windows = Windows {
        attention,
        side,
        heads,
    };
    let attend = match version {
        One => list![
            named("qkv", kit.linear(channels, 3 * channels)),
            RelativeAttention::swin(windows, HEAD_LEN, kit.device),
        ],
        Two => list![SwinV2Attention::new(windows, channels, kit.device)],
    };
    let attn = chain![
        _ = group(Wiring::Padded(side), attend),
        proj = kit.linear(channels, channels)
    ];
    let branch = |norm: &str, layer| {
        let (norm, drop) = (
            named(norm, kit.layer_norm(channels)),
            DropPath::new(drop_rate),
        );
        residual(match version {
            One => chain![_ = norm, _ = layer, _ = drop],
            Two => chain![_ = layer, _ = norm, _ = drop],
        })
    };
    chain![
        _ = branch("norm1", named("attn", attn)),
        _ = branch("norm2", named("mlp", kit.mlp(channels)))
    ]
}

/// Makes one pixel of each 2×2, whose four are taken column by column.
fn merge_patches(kit: Kit, version: Version, outs: usize) -> Layer {
    let gather = function(|x| {
        let x = pad_to(x, 2);
        let [images, height, width, channels] = x.dims();
        let quads = x
            .reshape([images * height / 2, 2, width, channels])
            .swap_dims(1, 2);
        quads.reshape([images, height / 2, width / 2, 4 * channels])
    });
    let reduction = kit.linear_without_bias(2 * outs, outs);
    match version {
        One => chain![
            _ = gather,
            norm = kit.layer_norm(2 * outs),
            reduction = reduction
        ],
        Two => chain![
            _ = gather,
            reduction = reduction,
            norm = kit.layer_norm(outs)
        ],
    }
}

//! Vision Transformer (Dosovitskiy et al., 2020). Its weights depend on the image size.

use flashover_nn::ops::select_channels;

use super::prelude::*;
use crate::graph::attention::{ClassToken, GlobalAttention, Positions};

const FAMILY: Family = Family::new("vit", &["heads.head"]);

#[rustfmt::skip]
pub(super) const VARIANTS: &[Architecture] = &[
    FAMILY.size_step(16).variant("vit_b_16", |kit| vit(kit, 16, BASE)),
    FAMILY.size_step(32).variant("vit_b_32", |kit| vit(kit, 32, BASE)),
    FAMILY.size_step(16).variant("vit_l_16", |kit| vit(kit, 16, LARGE)).input(224, 242),
    FAMILY.size_step(32).variant("vit_l_32", |kit| vit(kit, 32, LARGE)),
    FAMILY.size_step(14).bicubic().variant("vit_h_14", |kit| vit(kit, 14, HUGE)).input(224, 224),
];

/// Blocks, heads and channels.
const BASE: [usize; 3] = [12, 12, 768];
const LARGE: [usize; 3] = [24, 16, 1024];
const HUGE: [usize; 3] = [32, 16, 1280];

fn vit(kit: Kit, patch: usize, [depth, heads, channels]: [usize; 3]) -> Layer {
    let patch_init = Init::Normal(((3 * patch * patch) as f32).sqrt().recip());
    let kit = Kit {
        epsilon: 1e-6,
        ..kit.init(patch_init, Init::Default, Init::Zeros)
    };
    let block = |index| {
        named(
            format!("encoder_layer_{index}"),
            block(kit, heads, channels),
        )
    };
    let encoder = chain![
        _ = Positions::new((kit.image_size / patch).pow(2) + 1, channels, kit.device),
        layers = group(Wiring::Chain, (0..depth).map(block).collect()),
        _ = class_token(),
        ln = kit.layer_norm(channels),
    ];
    chain![
        conv_proj = kit.conv(Conv2d::new(3, channels).kernel(patch).stride(patch)),
        _ = ClassToken::new(channels, kit.device),
        encoder = encoder,
        heads = chain![
            head = Kit {
                linear_init: Init::Zeros,
                ..kit
            }
            .linear(channels, kit.classes)
        ],
    ]
}

fn block(kit: Kit, heads: usize, channels: usize) -> Layer {
    let attention = chain![
        _ = GlobalAttention::new(channels, heads, kit.device),
        out_proj = kit.linear(channels, channels),
    ];
    let mlp = kit
        .init(Init::Default, Init::XavierUniform, Init::Normal(1e-6))
        .mlp(channels);
    chain![
        _ = residual(chain![
            ln_1 = kit.layer_norm(channels),
            self_attention = attention
        ]),
        _ = residual(chain![ln_2 = kit.layer_norm(channels), mlp = mlp]),
    ]
}

/// The head reads only the first token, so the last norm needs no other.
fn class_token() -> Layer {
    function(|tokens| {
        let channels = tokens.dims()[3];
        select_channels(tokens.reshape([0, 1, 1, -1]), 0..channels)
    })
}

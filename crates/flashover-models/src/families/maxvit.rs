//! MaxViT (Tu et al., 2022).

use flashover_nn::ops::Attention;

use super::prelude::*;
use crate::graph::attention::{RelativeAttention, Windows};

/// The side of a window and of a grid. It must divide the last stage's, which is a 32nd.
const SIDE: usize = 7;
const FAMILY: Family = Family::new("maxvit", &["classifier.5"])
    .bicubic()
    .size_step(32 * SIDE);

pub(super) const VARIANTS: &[Architecture] = &[FAMILY.variant("maxvit_t", maxvit).input(224, 224)];

fn maxvit(kit: Kit) -> Layer {
    let kit = kit.init(Init::Normal(0.02), Init::Normal(0.02), Init::Zeros);
    let conv_kit = kit.norms(1e-3, 0.01);
    let (depths, mut channels) = ([2, 2, 5, 2], 64);
    let stem = [
        conv_kit.unit(ConvUnit::new(3, channels, 3).stride(2), Gelu),
        numbered([kit.conv(ConvUnit::new(channels, channels, 3).with_bias())]),
    ];
    let mut drop_rate = rising(0.2, depths.iter().sum::<usize>() - 1);
    let blocks = depths.into_iter().enumerate().map(|(index, depth)| {
        let outs = 64 << index;
        let layers = stage(
            [std::mem::replace(&mut channels, outs), outs],
            [depth, 2],
            |ins, stride| {
                let drop_rate = drop_rate();
                chain![
                    layers = chain![
                        MBconv = inverted_residual(
                            conv_kit,
                            ConvUnit::new(ins, outs, 1).stride(stride),
                            drop_rate
                        ),
                        window_attention =
                            transformer(kit, outs, Attention::Windows(SIDE), drop_rate),
                        grid_attention = transformer(kit, outs, Attention::Grid(SIDE), drop_rate),
                    ]
                ]
            },
        );
        named("layers", numbered(layers))
    });
    let classifier = [
        global_pool(),
        chain![],
        kit.layer_norm(512),
        kit.linear(512, 512),
        function(|x| x.tanh()),
        kit.linear_without_bias(512, kit.classes),
    ];
    chain![
        stem = numbered(stem),
        blocks = numbered(blocks),
        classifier = numbered(classifier)
    ]
}

/// `shape` has the block's channels and stride.
fn inverted_residual(kit: Kit, shape: ConvUnit, drop_rate: f32) -> Layer {
    let [ins, outs] = shape.channels;
    let body = chain![
        pre_norm = kit.batch_norm(ins),
        conv_a = kit.unit(ConvUnit::new(ins, 4 * outs, 1), Gelu),
        conv_b = kit.unit(ConvUnit::depthwise(4 * outs, 3).stride(shape.stride), Gelu),
        squeeze_excitation = kit.squeeze_excite([4 * outs, outs / 4], [Silu, Sigmoid]),
        conv_c = kit.conv(Conv2d::new(4 * outs, outs)),
    ];
    let mut paths = vec![chain![layers = body, _ = DropPath::new(drop_rate)]];
    if shape.changes_shape() {
        let pool = AvgPool2d::new(3).stride(2).padding(1);
        paths.push(named(
            "proj",
            numbered(list![pool, kit.conv(Conv2d::new(ins, outs))]),
        ));
    }
    group(Wiring::Residual(Identity), paths)
}

fn transformer(kit: Kit, channels: usize, attention: Attention, drop_rate: f32) -> Layer {
    let windows = Windows {
        attention,
        side: SIDE,
        heads: channels / 32,
    };
    let attend = chain![
        to_qkv = kit.linear(channels, 3 * channels),
        _ = RelativeAttention::maxvit(windows, channels, kit.device),
        merge = kit.linear(channels, channels),
    ];
    let mlp = list![
        kit.layer_norm(channels),
        kit.linear(channels, 4 * channels),
        Gelu,
        kit.linear(4 * channels, channels)
    ];
    chain![
        _ = residual(chain![
            attn_layer = numbered([kit.layer_norm(channels), attend]),
            _ = DropPath::new(drop_rate)
        ]),
        _ = residual(chain![
            mlp_layer = numbered(mlp),
            _ = DropPath::new(drop_rate)
        ]),
    ]
}

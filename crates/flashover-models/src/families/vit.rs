//! Vision Transformer (Dosovitskiy et al., 2020). Its weights depend on the image size.

use flashover_nn::graph::Filter;

use crate::parts::prelude::*;
use crate::parts::tokens::{class_token, patch_map, resampled, with_class_token};

const FAMILY: Family = Family::new("vit", &["heads.head"]);

#[rustfmt::skip]
pub(super) const VARIANTS: &[Architecture] = &[
    FAMILY.size_step(16).variant("vit_b_16", |spec| vit(spec, 16, BASE)),
    FAMILY.size_step(32).variant("vit_b_32", |spec| vit(spec, 32, BASE)),
    FAMILY.size_step(16).variant("vit_l_16", |spec| vit(spec, 16, LARGE)).input(224, 242),
    FAMILY.size_step(32).variant("vit_l_32", |spec| vit(spec, 32, LARGE)),
    FAMILY.size_step(14).bicubic().variant("vit_h_14", |spec| vit(spec, 14, HUGE)).input(224, 224),
];

/// Blocks, heads and channels.
const BASE: [usize; 3] = [12, 12, 768];
const LARGE: [usize; 3] = [24, 16, 1024];
const HUGE: [usize; 3] = [32, 16, 1280];

#[derive(Module, Debug)]
struct Vit {
    conv_proj: Conv2d,
    class_token: Param<Tensor<3>>,
    encoder: Encoder,
    heads: Sequential,
}

#[derive(Module, Debug)]
struct Encoder {
    pos_embedding: Param<Tensor<3>>,
    layers: Sequential,
    ln: LayerNorm,
}

impl Network for Vit {
    fn forward(&self, images: Value) -> Outputs {
        let (patches, encoder) = (images.apply(&self.conv_proj), &self.encoder);
        let tokens = with_class_token(&patches, &self.class_token);
        let positions = resampled(&encoder.pos_embedding, &patches, Filter::Bicubic);
        let tokens = (tokens + positions).apply(&encoder.layers);
        let features = class_token(&tokens).apply(&encoder.ln);
        let logits = features.apply(&self.heads);
        Outputs::new(
            [patch_map(&tokens, &patches).apply(&encoder.ln)],
            features,
            logits,
        )
    }

    fn head(&self) -> Option<&Linear> {
        self.heads.last()
    }
}

#[derive(Module, Debug)]
struct Block {
    ln_1: LayerNorm,
    self_attention: MultiheadAttention,
    ln_2: LayerNorm,
    mlp: Sequential,
}

impl Forward for Block {
    fn forward(&self, x: Value) -> Value {
        let x = x.apply(&self.ln_1).apply(&self.self_attention) + x;
        x.apply(&self.ln_2).apply(&self.mlp) + x
    }
}

#[derive(Module, Debug)]
struct MultiheadAttention {
    in_proj_weight: Param<Tensor<2>>,
    in_proj_bias: Option<Param<Tensor<1>>>,
    #[module(skip)]
    packed: PackedWeight,
    attention: Attention,
    out_proj: Linear,
}

impl Forward for MultiheadAttention {
    fn forward(&self, x: Value) -> Value {
        let bias = self.in_proj_bias.as_ref().map(|bias| x.parameter(bias));
        let qkv = (self.packed).linear(&x, &x.parameter(&self.in_proj_weight), bias.as_ref());
        qkv.apply(&self.attention).apply(&self.out_proj)
    }
}

fn vit(spec: Spec, patch: usize, [depth, heads, channels]: [usize; 3]) -> Model {
    let patch_init = Init::Normal(((3 * patch * patch) as f32).sqrt().recip());
    let make = Layers::new(spec)
        .init(patch_init, Init::Default, Init::Zeros)
        .eps(1e-6);
    let (xavier, mut layers) = (make.linear_init(Init::XavierUniform), Sequential::new());
    for index in 0..depth {
        let (in_proj_weight, in_proj_bias) =
            xavier.linear(channels, 3 * channels).into_parameters();
        let block = Block {
            ln_1: make.layer_norm(channels),
            self_attention: MultiheadAttention {
                in_proj_weight,
                in_proj_bias,
                packed: PackedWeight::default(),
                attention: Attention::new(heads),
                out_proj: make.linear(channels, channels),
            },
            ln_2: make.layer_norm(channels),
            mlp: xavier.bias_init(Init::Normal(1e-6)).mlp(channels),
        };
        layers = layers.with_named(&format!("encoder_layer_{index}"), block);
    }
    Model::new(Vit {
        conv_proj: make.conv(patches(3, channels, patch)),
        class_token: make.filled([1, 1, channels], 0.0),
        encoder: Encoder {
            pos_embedding: make.normal([1, (spec.image_size / patch).pow(2) + 1, channels], 0.02),
            layers,
            ln: make.layer_norm(channels),
        },
        heads: named("head", make.linear_init(Init::Zeros).head(channels)),
    })
}

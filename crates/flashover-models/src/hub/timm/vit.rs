//! timm's Vision Transformer, which DeiT and DINOv2 are too.

use flashover_nn::graph::Filter;

use crate::hub::Blueprint;
use crate::parts::prelude::*;
use crate::parts::tokens::{class_token, patch_map, resampled, with_class_token};

#[derive(Module, Debug)]
struct Vit {
    patch_embed: Sequential,
    cls_token: Param<Tensor<3>>,
    pos_embed: Param<Tensor<3>>,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head: Linear,
}

impl Network for Vit {
    fn forward(&self, images: Value) -> Outputs {
        let patches = images.apply(&self.patch_embed);
        let positions = resampled(&self.pos_embed, &patches, Filter::BicubicAntialiased);
        let tokens = (with_class_token(&patches, &self.cls_token) + positions).apply(&self.blocks);
        let features = class_token(&tokens).apply(&self.norm);
        let logits = features.apply(&self.head);
        Outputs::new(
            [patch_map(&tokens, &patches).apply(&self.norm)],
            features,
            logits,
        )
    }

    fn head(&self) -> Option<&Linear> {
        Some(&self.head)
    }
}

#[derive(Module, Debug)]
struct Block {
    norm1: LayerNorm,
    attn: SelfAttention,
    ls1: Option<LayerScale>,
    norm2: LayerNorm,
    mlp: Sequential,
    ls2: Option<LayerScale>,
}

impl Forward for Block {
    fn forward(&self, x: Value) -> Value {
        let x = x.apply(&self.norm1).apply(&self.attn).apply(&self.ls1) + x;
        x.apply(&self.norm2).apply(&self.mlp).apply(&self.ls2) + x
    }
}

#[derive(Module, Debug)]
struct LayerScale {
    gamma: Param<Tensor<1>>,
}

impl Forward for LayerScale {
    fn forward(&self, x: Value) -> Value {
        &x * x.parameter(&self.gamma)
    }
}

/// A name is as in `vit_small_patch16_224`, or ends in `dinov2` for one with layer scales.
pub(super) fn read(variant: &str, image_size: usize) -> Option<Blueprint> {
    let ["vit" | "deit", size, patch, end] = variant.split('_').collect::<Vec<_>>()[..] else {
        return None;
    };
    let [depth, heads, channels] = match size {
        "tiny" => [12, 3, 192],
        "small" => [12, 6, 384],
        "base" => [12, 12, 768],
        "large" => [24, 16, 1024],
        "huge" => [32, 16, 1280],
        _ => return None,
    };
    let patch = patch.strip_prefix("patch")?.parse().ok();
    let patch = patch.filter(|patch| (4..=image_size).contains(patch))?;
    let is_scaled = end == "dinov2";
    (is_scaled || end.parse::<usize>().is_ok()).then_some(())?;
    let tokens = (image_size / patch).pow(2) + 1;
    let build = move |spec: Spec| {
        let make = Layers::new(spec)
            .init(Init::Default, Init::Normal(0.02), Init::Zeros)
            .eps(1e-6);
        let scale = || {
            is_scaled.then(|| LayerScale {
                gamma: make.filled([channels], 1e-5),
            })
        };
        let block = |_| Block {
            norm1: make.layer_norm(channels),
            attn: SelfAttention {
                qkv: make.linear(channels, 3 * channels),
                attention: Attention::new(heads),
                proj: make.linear(channels, channels),
            },
            ls1: scale(),
            norm2: make.layer_norm(channels),
            mlp: named("fc1", make.linear(channels, 4 * channels))
                .activation(Gelu)
                .with_named("fc2", make.linear(4 * channels, channels)),
            ls2: scale(),
        };
        Model::new(Vit {
            patch_embed: named("proj", make.conv(patches(3, channels, patch))),
            cls_token: make.normal([1, 1, channels], 1e-6),
            pos_embed: make.normal([1, tokens, channels], 0.02),
            blocks: (0..depth).map(block).collect(),
            norm: make.layer_norm(channels),
            head: make.head(channels),
        })
    };
    Some(Blueprint {
        family: Family::new("timm_vit", &["head"]).size_step(patch),
        image_size,
        parameters: channels * (12 * depth * channels + tokens + 3 * patch * patch),
        build: Box::new(build),
    })
}

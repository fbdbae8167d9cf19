//! transformers' ViT and DINOv2 (Oquab et al., 2023), which differ in names and in layer scales.

use flashover_nn::graph::Filter;
use serde::Deserialize;
use serde_json::Value as Json;

use crate::hub::{Blueprint, one_of, parse, within};
use crate::parts::prelude::*;
use crate::parts::tokens::{class_token, patch_map, resampled, with_class_token};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Vit,
    Dinov2,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    architectures: Option<Vec<String>>,
    hidden_size: Option<usize>,
    num_hidden_layers: Option<usize>,
    num_attention_heads: Option<usize>,
    intermediate_size: Option<usize>,
    mlp_ratio: Option<f64>,
    image_size: Option<usize>,
    patch_size: Option<usize>,
    num_channels: Option<usize>,
    hidden_act: Option<String>,
    layer_norm_eps: Option<f64>,
    layerscale_value: Option<f32>,
    qkv_bias: Option<bool>,
    use_swiglu_ffn: Option<bool>,
    use_mask_token: Option<bool>,
}

#[derive(Module, Debug)]
struct Classifier {
    /// One of the two is there.
    vit: Option<Backbone>,
    dinov2: Option<Backbone>,
    classifier: Linear,
    /// Whether the head takes the patches' mean after the class token, as DINOv2's own does.
    reads_patches: bool,
}

#[derive(Module, Debug)]
struct Backbone {
    embeddings: Embeddings,
    encoder: Sequential,
    layernorm: LayerNorm,
}

#[derive(Module, Debug)]
struct Embeddings {
    patch_embeddings: Sequential,
    cls_token: Param<Tensor<3>>,
    /// Only pretraining uses it.
    mask_token: Option<Buffer<Tensor<2>>>,
    position_embeddings: Param<Tensor<3>>,
}

impl Network for Classifier {
    fn forward(&self, images: Value) -> Outputs {
        let net = (self.vit.as_ref().or(self.dinov2.as_ref())).expect("there is a backbone");
        let patches = images.apply(&net.embeddings.patch_embeddings);
        let positions = resampled(
            &net.embeddings.position_embeddings,
            &patches,
            Filter::Bicubic,
        );
        let tokens = with_class_token(&patches, &net.embeddings.cls_token) + positions;
        let tokens = tokens.apply(&net.encoder);
        let map = patch_map(&tokens, &patches).apply(&net.layernorm);
        let mut features = class_token(&tokens).apply(&net.layernorm);
        if self.reads_patches {
            features = Value::concat([features, map.global_average_pool()], 1);
        }
        let logits = features.apply(&self.classifier);
        Outputs::new([map], features, logits)
    }

    fn head(&self) -> Option<&Linear> {
        Some(&self.classifier)
    }
}

#[derive(Module, Debug)]
struct VitBlock {
    layernorm_before: LayerNorm,
    attention: Sequential,
    layernorm_after: LayerNorm,
    intermediate: Sequential,
    output: Sequential,
}

impl Forward for VitBlock {
    fn forward(&self, x: Value) -> Value {
        let x = x.apply(&self.layernorm_before).apply(&self.attention) + x;
        let hidden = x.apply(&self.layernorm_after).apply(&self.intermediate);
        hidden.gelu().apply(&self.output) + x
    }
}

#[derive(Module, Debug)]
struct Dinov2Block {
    norm1: LayerNorm,
    attention: Sequential,
    layer_scale1: LayerScale,
    norm2: LayerNorm,
    mlp: Sequential,
    layer_scale2: LayerScale,
}

impl Forward for Dinov2Block {
    fn forward(&self, x: Value) -> Value {
        let x = x
            .apply(&self.norm1)
            .apply(&self.attention)
            .apply(&self.layer_scale1)
            + x;
        x.apply(&self.norm2)
            .apply(&self.mlp)
            .apply(&self.layer_scale2)
            + x
    }
}

#[derive(Module, Debug)]
struct LayerScale {
    lambda1: Param<Tensor<1>>,
}

impl Forward for LayerScale {
    fn forward(&self, x: Value) -> Value {
        &x * x.parameter(&self.lambda1)
    }
}

#[derive(Module, Debug)]
struct SplitAttention {
    query: Linear,
    key: Linear,
    value: Linear,
    attention: Attention,
}

impl Forward for SplitAttention {
    fn forward(&self, x: Value) -> Value {
        let parts = [&self.query, &self.key, &self.value].map(|it| x.apply(it));
        Value::concat(parts, 2).apply(&self.attention)
    }
}

pub(super) fn read(config: &Json, kind: Kind) -> Result<Blueprint, String> {
    let (config, is_dino): (Config, _) = (parse(config)?, kind == Kind::Dinov2);
    one_of("num_channels", &config.num_channels.unwrap_or(3), &[3])?;
    one_of(
        "hidden_act",
        &config.hidden_act.as_deref().unwrap_or("gelu"),
        &["gelu"],
    )?;
    one_of(
        "use_swiglu_ffn",
        &config.use_swiglu_ffn.unwrap_or(false),
        &[false],
    )?;
    let (channels, size) = (
        config.hidden_size.unwrap_or(768),
        config.image_size.unwrap_or(224),
    );
    let (depth, heads) = (
        config.num_hidden_layers.unwrap_or(12),
        config.num_attention_heads.unwrap_or(12),
    );
    let patch = config.patch_size.unwrap_or(if is_dino { 14 } else { 16 });
    let hidden = match kind {
        Kind::Vit => config.intermediate_size.unwrap_or(3072),
        Kind::Dinov2 => (channels as f64 * config.mlp_ratio.unwrap_or(4.0)) as usize,
    };
    within("`hidden_size`", channels, 1 << 14)?;
    within("`num_hidden_layers`", depth, 256)?;
    within("width of the feed-forward net", hidden, 1 << 16)?;
    within("`image_size`", size, 2048)?;
    within("`patch_size`", patch, size)?;
    if !channels.is_multiple_of(heads) {
        return Err(format!(
            "its {heads} heads do not divide its {channels} channels"
        ));
    }
    let tokens = (size / patch).pow(2) + 1;
    let per_channel = depth * (4 * channels + 2 * hidden) + tokens + 3 * patch * patch;
    let usual_eps = if is_dino { 1e-6 } else { 1e-12 };
    let eps = config.layer_norm_eps.unwrap_or(usual_eps);
    // A negative one would make the logits NaN.
    if !(0.0..=1.0).contains(&eps) {
        return Err(format!("its `layer_norm_eps` is {eps:?}"));
    }

    let mut classes = config.architectures.iter().flatten();
    let reads_patches = classes.any(|class| class == "Dinov2ForImageClassification");
    let build = move |spec: Spec| {
        let make = Layers::new(spec).init(Init::Normal(0.02), Init::Normal(0.02), Init::Zeros);
        let make = make.eps(eps);
        let dense = |ins, outs| named("dense", make.linear(ins, outs));
        let attention = || {
            let [query, key, value] = [(); 3].map(|()| match config.qkv_bias {
                Some(false) => make.linear_without_bias(channels, channels),
                _ => make.linear(channels, channels),
            });
            let attention = Attention::new(heads);
            named(
                "attention",
                SplitAttention {
                    query,
                    key,
                    value,
                    attention,
                },
            )
            .with_named("output", dense(channels, channels))
        };
        let scale = || LayerScale {
            lambda1: make.filled([channels], config.layerscale_value.unwrap_or(1.0)),
        };
        let blocks = (0..depth).fold(Sequential::new(), |blocks, _| match kind {
            Kind::Vit => blocks.with(VitBlock {
                layernorm_before: make.layer_norm(channels),
                attention: attention(),
                layernorm_after: make.layer_norm(channels),
                intermediate: dense(channels, hidden),
                output: dense(hidden, channels),
            }),
            Kind::Dinov2 => blocks.with(Dinov2Block {
                norm1: make.layer_norm(channels),
                attention: attention(),
                layer_scale1: scale(),
                norm2: make.layer_norm(channels),
                mlp: named("fc1", make.linear(channels, hidden))
                    .activation(Gelu)
                    .with_named("fc2", make.linear(hidden, channels)),
                layer_scale2: scale(),
            }),
        });
        let mask_token =
            || Buffer::new(Tensor::zeros([1, channels], spec.device).without_autodiff());
        let backbone = Some(Backbone {
            embeddings: Embeddings {
                patch_embeddings: named("projection", make.conv(patches(3, channels, patch))),
                cls_token: make.normal([1, 1, channels], 0.02),
                mask_token: (is_dino && config.use_mask_token != Some(false)).then(mask_token),
                position_embeddings: make.normal([1, tokens, channels], 0.02),
            },
            encoder: named("layer", blocks),
            layernorm: make.layer_norm(channels),
        });
        let (vit, dinov2) = if is_dino {
            (None, backbone)
        } else {
            (backbone, None)
        };
        Model::new(Classifier {
            vit,
            dinov2,
            classifier: make.head(channels * (1 + usize::from(reads_patches))),
            reads_patches,
        })
    };
    let name = if is_dino {
        "transformers_dinov2"
    } else {
        "transformers_vit"
    };
    Ok(Blueprint {
        family: Family::new(name, &["classifier"]).size_step(patch),
        image_size: size / patch * patch,
        parameters: channels * per_channel,
        build: Box::new(build),
    })
}

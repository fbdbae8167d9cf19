//! Swin Transformer (Liu et al., 2021) and V2 (Liu et al., 2021).

use burn::tensor::TensorData;
use burn::tensor::activation::sigmoid;
use flashover_nn::ops;

use crate::parts::offsets::{bias_by_offset, offset_rows, offset_table};
use crate::parts::prelude::*;
use Version::{One, Two};

const V1: Family = Family::new("swin", &["head"]).bicubic().least_size(4);
const V2: Family = Family::new("swin_v2", &["head"]).bicubic().least_size(4);

#[rustfmt::skip]
pub(super) const VARIANTS: &[Architecture] = &[
    V1.variant("swin_t", |spec| swin(spec, One, 96, [2, 2, 6, 2], 0.2)).input(224, 232),
    V1.variant("swin_s", |spec| swin(spec, One, 96, [2, 2, 18, 2], 0.3)).input(224, 246),
    V1.variant("swin_b", |spec| swin(spec, One, 128, [2, 2, 18, 2], 0.5)).input(224, 238),
    V2.variant("swin_v2_t", |spec| swin(spec, Two, 96, [2, 2, 6, 2], 0.2)).input(256, 260),
    V2.variant("swin_v2_s", |spec| swin(spec, Two, 96, [2, 2, 18, 2], 0.3)).input(256, 260),
    V2.variant("swin_v2_b", |spec| swin(spec, Two, 128, [2, 2, 18, 2], 0.5)).input(256, 272),
];

const HEAD_LEN: usize = 32;

/// The second has cosine attention in larger windows, and its norms after each layer.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Version {
    One,
    Two,
}

#[derive(Module, Debug)]
struct Swin {
    features: Sequential,
    norm: LayerNorm,
    head: Linear,
}

impl Network for Swin {
    fn forward(&self, images: Value) -> Outputs {
        let mut maps = self.features.outputs(images);
        maps.push(maps[maps.len() - 1].apply(&self.norm));
        Outputs::pooled(maps, &self.head)
    }

    fn head(&self) -> Option<&Linear> {
        Some(&self.head)
    }
}

#[derive(Module, Debug)]
struct Block {
    norm1: LayerNorm,
    attn: WindowAttention,
    norm2: LayerNorm,
    mlp: Sequential,
    drop: DropPath,
}

impl Forward for Block {
    fn forward(&self, x: Value) -> Value {
        match &self.attn {
            WindowAttention::Dot(attention) => {
                let x = x.apply(&self.norm1).apply(attention).apply(&self.drop) + x;
                x.apply(&self.norm2).apply(&self.mlp).apply(&self.drop) + x
            }
            WindowAttention::Cosine(attention) => {
                let x = x.apply(attention).apply(&self.norm1).apply(&self.drop) + x;
                x.apply(&self.mlp).apply(&self.norm2).apply(&self.drop) + x
            }
        }
    }
}

#[derive(Module, Debug)]
#[allow(clippy::large_enum_variant, reason = "a model has one kind")]
enum WindowAttention {
    Dot(DotAttention),
    Cosine(CosineAttention),
}

/// With a learned bias for each offset in a window of 7×7.
#[derive(Module, Debug)]
struct DotAttention {
    qkv: Linear,
    relative_position_bias_table: Param<Tensor<2>>,
    relative_position_index: Buffer<Tensor<1, Int>>,
    attention: Attention,
    proj: Linear,
}

impl Forward for DotAttention {
    fn forward(&self, x: Value) -> Value {
        let bias = x.lift(bias_by_offset(self.relative_position_bias_table.val(), 7));
        let qkv = pad_to(&x, 7).apply(&self.qkv);
        crop_like(self.attention.attend(&qkv, Some(&bias), None), &x).apply(&self.proj)
    }
}

/// With a small net that gives the bias for each offset in a window of 8×8.
#[derive(Module, Debug)]
struct CosineAttention {
    logit_scale: Param<Tensor<3>>,
    relative_coords_table: Buffer<Tensor<4>>,
    relative_position_index: Buffer<Tensor<1, Int>>,
    qkv: Projection,
    /// The gap is the activation's index in torchvision.
    cpb_mlp: (Linear, Option<Linear>, Linear),
    attention: Attention,
    proj: Linear,
}

impl Forward for CosineAttention {
    fn forward(&self, x: Value) -> Value {
        let hidden = self.cpb_mlp.0.forward(self.relative_coords_table.get());
        let table = self
            .cpb_mlp
            .2
            .forward(ops::activate(hidden, Relu))
            .flatten(0, 2);
        let bias = x.lift(bias_by_offset(sigmoid(table) * 16.0, 8));
        let scales = x.lift(
            self.logit_scale
                .val()
                .clamp_max(100f32.ln())
                .exp()
                .reshape([-1]),
        );
        let qkv = pad_to(&x, 8).apply(&self.qkv);
        crop_like(self.attention.attend(&qkv, Some(&bias), Some(&scales)), &x).apply(&self.proj)
    }
}

/// The keys' third of its bias is stored, but never used.
#[derive(Module, Debug)]
struct Projection {
    weight: Param<Tensor<2>>,
    bias: Option<Param<Tensor<1>>>,
    #[module(skip)]
    packed: PackedWeight,
}

impl Forward for Projection {
    fn forward(&self, x: Value) -> Value {
        let [channels, _] = self.weight.dims();
        let bias = self.bias.as_ref().map(Param::val);
        let bias = bias.map(|bias| x.lift(bias.slice_fill(channels..2 * channels, 0.0)));
        (self.packed).linear(&x, &x.parameter(&self.weight), bias.as_ref())
    }
}

/// Makes one pixel of each 2×2, whose four are taken column by column.
#[derive(Module, Debug)]
struct PatchMerging {
    norm: LayerNorm,
    reduction: Linear,
    #[module(skip)]
    version: Version,
}

impl Forward for PatchMerging {
    fn forward(&self, x: Value) -> Value {
        let x = pad_to(&x, 2);
        let [images, height, width, channels] = x.dims();
        let quads = x
            .reshape([images * height / 2, 2, width, channels])
            .permute([0, 2, 1, 3]);
        let x = quads.reshape([images, height / 2, width / 2, 4 * channels]);
        match self.version {
            One => x.apply(&self.norm).apply(&self.reduction),
            Two => x.apply(&self.reduction).apply(&self.norm),
        }
    }
}

/// Adds zeros below and to the right, up to a multiple of `side`.
fn pad_to(x: &Value, side: usize) -> Value {
    let missing = |axis: usize| x.shape()[axis].next_multiple_of(side) - x.shape()[axis];
    x.pad(1, [0, missing(1)]).pad(2, [0, missing(2)])
}

fn crop_like(x: Value, like: &Value) -> Value {
    let [_, height, width, _] = like.dims();
    x.slice(1, 0..height).slice(2, 0..width)
}

fn swin(spec: Spec, version: Version, width: usize, depths: [usize; 4], most_drop: f32) -> Model {
    let stem = Sequential::new().with(Layers::new(spec).conv(patches(3, width, 4)));
    let make = Layers::new(spec).init(Init::Default, Init::Normal(0.02), Init::Zeros);
    let mut drop_rate = drop_path_rates(most_drop, depths.iter().sum::<usize>() - 1);
    let mut features = Sequential::new().with(stem.skip().with(make.layer_norm(width)));
    for (index, depth) in depths.into_iter().enumerate() {
        let channels = width << index;
        features = features.with_all((index > 0).then(|| PatchMerging {
            norm: make.layer_norm(if version == One {
                2 * channels
            } else {
                channels
            }),
            reduction: make.linear_without_bias(2 * channels, channels),
            version,
        }));
        let block = |index| Block {
            norm1: make.layer_norm(channels),
            attn: attention(make, version, channels, index % 2 == 1),
            norm2: make.layer_norm(channels),
            mlp: make.mlp(channels),
            drop: DropPath::new(drop_rate()),
        };
        features = features.with((0..depth).map(block).collect::<Vec<_>>());
    }
    Model::new(Swin {
        features,
        norm: make.layer_norm(8 * width),
        head: make.head(8 * width),
    })
}

fn attention(make: Layers, version: Version, channels: usize, is_shifted: bool) -> WindowAttention {
    let (side, heads) = (if version == One { 7 } else { 8 }, channels / HEAD_LEN);
    let (qkv, device) = (make.linear(channels, 3 * channels), make.spec.device);
    let attention = Attention::new(heads).windows(match is_shifted {
        true => Windows::ShiftedSquares(side),
        false => Windows::Squares(side),
    });
    let relative_position_index = Buffer::new(offset_rows(side, device).reshape([-1]));
    if version == One {
        return WindowAttention::Dot(DotAttention {
            qkv,
            relative_position_bias_table: offset_table(side, heads, device),
            relative_position_index,
            attention,
            proj: make.linear(channels, channels),
        });
    }
    let (reach, span) = ((side - 1) as f32, 2 * side - 1);
    let log_spaced = |index: usize| {
        let offset = (index as f32 - reach) / reach * 8.0;
        ((offset.abs() + 1.0).log2() / 3.0).copysign(offset)
    };
    let offsets = (0..span * span).flat_map(|pair| [pair / span, pair % span].map(log_spaced));
    let offsets = Tensor::from_data(
        TensorData::new(offsets.collect(), [1, span, span, 2]),
        device,
    );
    let (weight, bias) = qkv.into_parameters();
    WindowAttention::Cosine(CosineAttention {
        logit_scale: make.filled([heads, 1, 1], 10f32.ln()),
        relative_coords_table: Buffer::new(offsets.without_autodiff()),
        relative_position_index,
        qkv: Projection {
            weight,
            bias,
            packed: PackedWeight::default(),
        },
        cpb_mlp: (
            make.linear(2, 512),
            None,
            make.linear_without_bias(512, heads),
        ),
        attention,
        proj: make.linear(channels, channels),
    })
}

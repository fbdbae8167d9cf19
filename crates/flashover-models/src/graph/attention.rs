//! The layers of the transformer families that have parameters of their own.

use burn::module::{Module, Param, ParamId};
use burn::tensor::activation::sigmoid;
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use flashover_nn::layers::{Buffer, Init, Linear};
use flashover_nn::ops::{self, Activation, Attention, Scores};
use flashover_nn::{random, summary};

/// Lays the patches out in one row, behind a learned token.
#[derive(Module, Debug)]
pub(crate) struct ClassToken {
    class_token: Param<Tensor<3>>,
}

impl ClassToken {
    pub(crate) fn new(channels: usize, device: &Device) -> Self {
        Self {
            class_token: Param::from_tensor(Tensor::zeros([1, 1, channels], device)),
        }
    }

    pub(super) fn forward(&self, patches: Tensor<4>) -> Tensor<4> {
        let [images, height, width, channels] = patches.dims();
        // As the channels of one pixel, the tokens are joined by one copy.
        let token = self
            .class_token
            .val()
            .unsqueeze::<4>()
            .expand([images, 1, 1, channels]);
        let patches = patches.reshape([images, 1, 1, height * width * channels]);
        ops::concat_channels(vec![token, patches]).reshape([
            images,
            1,
            height * width + 1,
            channels,
        ])
    }
}

/// Adds a learned vector for each token's place.
#[derive(Module, Debug)]
pub(crate) struct Positions {
    pos_embedding: Param<Tensor<3>>,
}

impl Positions {
    pub(crate) fn new(tokens: usize, channels: usize, device: &Device) -> Self {
        let values = random::normal([1, tokens, channels], device) * 0.02;
        Self {
            pos_embedding: Param::from_tensor(values),
        }
    }

    pub(super) fn forward(&self, tokens: Tensor<4>) -> Tensor<4> {
        tokens + self.pos_embedding.val().unsqueeze()
    }
}

/// Tells a summary of an attention in which each token sees `keys` others, after `projections`
/// square linear maps that no `Linear` reports.
fn observe(id: ParamId, output: &Tensor<4>, keys: usize, projections: usize) {
    let macs = output.shape().num_elements() * (2 * keys + projections * output.dims()[3]);
    summary::observe(id, &output.dims(), macs as u64);
}

/// The first half of PyTorch's `MultiheadAttention`: all but the output's projection.
#[derive(Module, Debug)]
pub(crate) struct GlobalAttention {
    in_proj_weight: Param<Tensor<2>>,
    in_proj_bias: Option<Param<Tensor<1>>>,
    heads: usize,
}

impl GlobalAttention {
    pub(crate) fn new(channels: usize, heads: usize, device: &Device) -> Self {
        let qkv = Linear::new(channels, 3 * channels)
            .weight_init(Init::XavierUniform)
            .bias_init(Init::Zeros);
        let (in_proj_weight, in_proj_bias) = qkv.init(device).into_parameters();
        Self {
            in_proj_weight,
            in_proj_bias,
            heads,
        }
    }

    pub(super) fn forward(&self, tokens: Tensor<4>) -> Tensor<4> {
        let [_, _, count, channels] = tokens.dims();
        let bias = self.in_proj_bias.as_ref().map(Param::val);
        let qkv = ops::linear(tokens, self.in_proj_weight.val(), bias);
        let scores = Scores::Dot(((channels / self.heads) as f32).sqrt().recip());
        let output = Attention::Global.forward(qkv, self.heads, scores, None);
        observe(self.in_proj_weight.id, &output, count, 3);
        output
    }
}

/// For each query and key of a square window, the row of their offset in a table of offsets.
fn offset_rows(side: usize, device: &Device) -> Tensor<2, Int> {
    let len = side * side;
    let row = |pair: usize| {
        let (query, key) = (pair / len, pair % len);
        let (down, across) = (
            query / side + side - 1 - key / side,
            query % side + side - 1 - key % side,
        );
        (down * (2 * side - 1) + across) as i64
    };
    let rows = TensorData::new((0..len * len).map(row).collect(), [len, len]);
    Tensor::from_data(rows, (device, DType::I64)).without_autodiff()
}

/// `[heads, keys, queries]` from a table of `[offsets, heads]`.
fn bias_by_offset(table: Tensor<2>, side: usize) -> Tensor<3> {
    let (len, rows) = (side * side, offset_rows(side, &table.device()));
    let bias = table
        .select(0, rows.reshape([-1]))
        .reshape([len as isize, len as isize, -1]);
    bias.swap_dims(0, 2)
}

/// torchvision stores [`offset_rows`] with the weights: flat in Swin, and square in MaxViT.
#[derive(Module, Debug)]
enum StoredRows {
    Flat(Buffer<Tensor<1, Int>>),
    Square(Buffer<Tensor<2, Int>>),
}

impl StoredRows {
    fn flat(side: usize, device: &Device) -> Self {
        Self::Flat(Buffer::new(offset_rows(side, device).reshape([-1])))
    }
}

/// The shape of an attention within windows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Windows {
    pub attention: Attention,
    pub side: usize,
    pub heads: usize,
}

/// From queries, keys and values to the output, with a learned bias for each offset in a window.
#[derive(Module, Debug)]
pub(crate) struct RelativeAttention {
    relative_position_bias_table: Param<Tensor<2>>,
    relative_position_index: StoredRows,
    #[module(skip)]
    windows: Windows,
    scale: f32,
}

impl RelativeAttention {
    pub(crate) fn swin(windows: Windows, head_len: usize, device: &Device) -> Self {
        let table = random::normal([(2 * windows.side - 1).pow(2), windows.heads], device) * 0.02;
        Self {
            relative_position_bias_table: Param::from_tensor(table),
            relative_position_index: StoredRows::flat(windows.side, device),
            windows,
            scale: (head_len as f32).sqrt().recip(),
        }
    }

    /// torchvision's MaxViT scales by all the channels, not by those of one head.
    pub(crate) fn maxvit(windows: Windows, channels: usize, device: &Device) -> Self {
        let rows = StoredRows::Square(Buffer::new(offset_rows(windows.side, device)));
        Self {
            relative_position_index: rows,
            ..Self::swin(windows, channels, device)
        }
    }

    pub(super) fn forward(&self, qkv: Tensor<4>) -> Tensor<4> {
        let Windows {
            attention,
            side,
            heads,
        } = self.windows;
        let bias = bias_by_offset(self.relative_position_bias_table.val(), side);
        let output = attention.forward(qkv, heads, Scores::Dot(self.scale), Some(bias));
        observe(
            self.relative_position_bias_table.id,
            &output,
            side * side,
            0,
        );
        output
    }
}

/// Cosine attention, with a small net that gives the bias for each offset.
#[derive(Module, Debug)]
pub(crate) struct SwinV2Attention {
    logit_scale: Param<Tensor<3>>,
    relative_coords_table: Buffer<Tensor<4>>,
    relative_position_index: StoredRows,
    qkv: Projection,
    /// The gap is the activation's index in torchvision.
    cpb_mlp: (Linear, Option<Linear>, Linear),
    #[module(skip)]
    windows: Windows,
}

#[derive(Module, Debug)]
struct Projection {
    weight: Param<Tensor<2>>,
    bias: Option<Param<Tensor<1>>>,
}

impl SwinV2Attention {
    pub(crate) fn new(windows: Windows, channels: usize, device: &Device) -> Self {
        let linear = |ins, outs| {
            Linear::new(ins, outs)
                .weight_init(Init::Normal(0.02))
                .bias_init(Init::Zeros)
        };
        let (weight, bias) = linear(channels, 3 * channels)
            .init(device)
            .into_parameters();
        let (reach, span) = ((windows.side - 1) as f32, 2 * windows.side - 1);
        let log_spaced = |index: usize| {
            let offset = (index as f32 - reach) / reach * 8.0;
            ((offset.abs() + 1.0).log2() / 3.0).copysign(offset)
        };
        let offsets = (0..span * span).flat_map(|pair| [pair / span, pair % span].map(log_spaced));
        let offsets = Tensor::from_data(
            TensorData::new(offsets.collect(), [1, span, span, 2]),
            device,
        );
        Self {
            logit_scale: Param::from_tensor(Tensor::full(
                [windows.heads, 1, 1],
                10f32.ln(),
                device,
            )),
            relative_coords_table: Buffer::new(offsets.without_autodiff()),
            relative_position_index: StoredRows::flat(windows.side, device),
            qkv: Projection { weight, bias },
            cpb_mlp: (
                linear(2, 512).init(device),
                None,
                linear(512, windows.heads).bias(false).init(device),
            ),
            windows,
        }
    }

    pub(super) fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let (
            Windows {
                attention,
                side,
                heads,
            },
            channels,
        ) = (self.windows, x.dims()[3]);
        // The keys' third of the bias is stored, but never used.
        let bias = self
            .qkv
            .bias
            .as_ref()
            .map(|bias| bias.val().slice_fill(channels..2 * channels, 0.0));
        let qkv = ops::linear(x, self.qkv.weight.val(), bias);
        let hidden = self.cpb_mlp.0.forward(self.relative_coords_table.get());
        let table = self
            .cpb_mlp
            .2
            .forward(ops::activate(hidden, Activation::Relu));
        let bias = bias_by_offset(sigmoid(table.reshape([-1, heads as isize])) * 16.0, side);
        let scales = self
            .logit_scale
            .val()
            .clamp_max(100f32.ln())
            .exp()
            .reshape([heads]);
        let output = attention.forward(qkv, heads, Scores::Cosine(scales), Some(bias));
        observe(self.qkv.weight.id, &output, side * side, 3);
        output
    }
}

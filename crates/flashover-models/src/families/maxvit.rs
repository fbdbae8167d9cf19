//! MaxViT (Tu et al., 2022).

use crate::parts::offsets::{bias_by_offset, offset_rows, offset_table};
use crate::parts::prelude::*;

/// The side of a window and of a grid. It must divide the last stage's, which is a 32nd.
const SIDE: usize = 7;
const FAMILY: Family = Family::new("maxvit", &["classifier.5"])
    .bicubic()
    .size_step(32 * SIDE);

pub(super) const VARIANTS: &[Architecture] = &[FAMILY.variant("maxvit_t", maxvit).input(224, 224)];

#[derive(Module, Debug)]
struct MaxVit {
    stem: Sequential,
    blocks: Sequential,
    classifier: Sequential,
}

impl Network for MaxVit {
    fn forward(&self, images: Value) -> Outputs {
        let stem = images.apply(&self.stem);
        let maps = [vec![stem.clone()], self.blocks.outputs(stem)].concat();
        let pooled = maps[maps.len() - 1].global_average_pool();
        classify(maps, pooled, &self.classifier)
    }

    fn head(&self) -> Option<&Linear> {
        self.classifier.last()
    }
}

#[derive(Module, Debug)]
struct Tanh {}

impl Forward for Tanh {
    fn forward(&self, x: Value) -> Value {
        x.tanh()
    }
}

#[derive(Module, Debug)]
struct InvertedResidual {
    layers: Sequential,
    drop: DropPath,
    proj: Option<Sequential>,
}

impl Forward for InvertedResidual {
    fn forward(&self, x: Value) -> Value {
        x.apply(&self.layers).apply(&self.drop) + x.apply(&self.proj)
    }
}

#[derive(Module, Debug)]
struct Transformer {
    attn_layer: Sequential,
    mlp_layer: Sequential,
    drop: DropPath,
}

impl Forward for Transformer {
    fn forward(&self, x: Value) -> Value {
        let x = x.apply(&self.attn_layer).apply(&self.drop) + x;
        x.apply(&self.mlp_layer).apply(&self.drop) + x
    }
}

/// With a learned bias for each offset in a window.
#[derive(Module, Debug)]
struct RelativeAttention {
    to_qkv: Linear,
    relative_position_bias_table: Param<Tensor<2>>,
    relative_position_index: Buffer<Tensor<2, Int>>,
    attention: Attention,
    merge: Linear,
}

impl Forward for RelativeAttention {
    fn forward(&self, x: Value) -> Value {
        let bias = x.lift(bias_by_offset(
            self.relative_position_bias_table.val(),
            SIDE,
        ));
        let mixed = (self.attention).attend(&x.apply(&self.to_qkv), Some(&bias), None);
        mixed.apply(&self.merge)
    }
}

fn maxvit(spec: Spec) -> Model {
    let make = Layers::new(spec).init(Init::Normal(0.02), Init::Normal(0.02), Init::Zeros);
    let convolutional = make.eps(1e-3).momentum(0.01);
    let (depths, mut channels) = ([2, 2, 5, 2], 64);
    let stem = Sequential::new()
        .with(convolutional.unit(ConvShape::new(3, 64, 3).stride(2), Gelu))
        .with(vec![make.conv(ConvShape::new(64, 64, 3).with_bias())]);
    let mut drop_rate = drop_path_rates(0.2, depths.iter().sum::<usize>() - 1);
    let mut blocks = Sequential::new();
    for (index, depth) in depths.into_iter().enumerate() {
        let outs = 64 << index;
        let layers = stage([channels, outs], [depth, 2], |ins, stride| {
            let drop_rate = drop_rate();
            let attend = |windows| transformer(make, outs, windows, drop_rate);
            let layers = Sequential::new()
                .with_named(
                    "MBconv",
                    inverted_residual(convolutional, [ins, outs], stride, drop_rate),
                )
                .with_named("window_attention", attend(Windows::Squares(SIDE)))
                .with_named("grid_attention", attend(Windows::Grid(SIDE)));
            named("layers", layers)
        });
        (blocks, channels) = (blocks.with(named("layers", layers)), outs);
    }
    // In torchvision, the first two members pool and flatten.
    let classifier = (Sequential::new().skip().skip())
        .with(make.layer_norm(512))
        .with(make.linear(512, 512))
        .with(Tanh {})
        .with(make.linear_without_bias(512, spec.classes));
    Model::new(MaxVit {
        stem,
        blocks,
        classifier,
    })
}

fn inverted_residual(
    make: Layers,
    [ins, outs]: [usize; 2],
    stride: usize,
    drop_rate: f32,
) -> InvertedResidual {
    let wide = 4 * outs;
    let layers = Sequential::new()
        .with_named("pre_norm", make.batch_norm(ins))
        .with_named("conv_a", make.unit(ConvShape::new(ins, wide, 1), Gelu))
        .with_named(
            "conv_b",
            make.unit(ConvShape::depthwise(wide, 3).stride(stride), Gelu),
        )
        .with_named(
            "squeeze_excitation",
            make.squeeze_excite([wide, outs / 4], [Silu, Sigmoid]),
        )
        .with_named("conv_c", make.conv(Conv2d::new(wide, outs)));
    let projection = || {
        let pool = AvgPool2d::new(3).stride(2).padding(1);
        Sequential::new()
            .with(pool)
            .with(make.conv(Conv2d::new(ins, outs)))
    };
    InvertedResidual {
        layers,
        drop: DropPath::new(drop_rate),
        proj: (stride > 1).then(projection),
    }
}

fn transformer(make: Layers, channels: usize, windows: Windows, drop_rate: f32) -> Transformer {
    let (heads, device) = (channels / 32, make.spec.device);
    let attention = RelativeAttention {
        to_qkv: make.linear(channels, 3 * channels),
        relative_position_bias_table: offset_table(SIDE, heads, device),
        relative_position_index: Buffer::new(offset_rows(SIDE, device)),
        // torchvision scales by all the channels, not by those of one head.
        attention: Attention::new(heads)
            .windows(windows)
            .scale((channels as f32).sqrt().recip()),
        merge: make.linear(channels, channels),
    };
    let normed = || Sequential::new().with(make.layer_norm(channels));
    Transformer {
        attn_layer: normed().with(attention),
        mlp_layer: (normed().with(make.linear(channels, 4 * channels)))
            .activation(Gelu)
            .with(make.linear(4 * channels, channels)),
        drop: DropPath::new(drop_rate),
    }
}

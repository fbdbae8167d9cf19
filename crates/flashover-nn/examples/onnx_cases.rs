//! Writes small ONNX models into a folder, each with an input and Flashover's output for it.
//! `scripts/check_onnx.py` runs them.

use std::error::Error;
use std::path::Path;

use burn::module::Module;
use burn::tensor::kind::Basic;
use burn::tensor::{Device, Int, Tensor};
use flashover_nn::graph::{self, Filter, Forward, Onnx, Value};
use flashover_nn::layers::*;
use flashover_nn::random;
use flashover_nn::state::StateDict;

#[derive(Module, Debug)]
struct Function {
    #[module(skip)]
    forward: fn(Value) -> Value,
}

impl Forward for Function {
    fn forward(&self, x: Value) -> Value {
        (self.forward)(x)
    }
}

fn write<const I: usize, const O: usize, K: Basic>(
    path: &Path,
    model: &Sequential,
    input: Tensor<I, K>,
) -> Result<(), Box<dyn Error>> {
    Onnx::new(model, input.clone())?.write(path.with_extension("onnx"))?;
    let mut tensors = StateDict::default();
    let output: Tensor<O> = graph::run(&model.valid(), input.clone())?;
    tensors.insert("output", output.into_data());
    tensors.insert(
        "input",
        match input.dtype().is_float() {
            true => input.into_data(),
            false => input.into_data().convert::<i64>(),
        },
    );
    Ok(tensors.write(path.with_extension("safetensors"))?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args_os().nth(1).ok_or("name a folder")?;
    let (folder, device, net) = (Path::new(&folder), Device::flex(), Sequential::new);
    random::seed(0);
    let transpose = ConvTranspose2d::new(6, 9)
        .kernel([3, 2])
        .stride([3, 2])
        .padding([2, 0]);
    let transpose = transpose.output_padding([2, 1]).groups(3).init(&device);
    let dilated = MaxPool2d::new([2, 3])
        .stride([3, 2])
        .padding(1)
        .dilation([2, 1]);
    let average = AvgPool2d::new(3).stride(2).padding(1).ceil_mode(true);
    let function = |forward| net().with(Function { forward });
    for (name, model) in [
        (
            "transpose",
            net()
                .with(transpose)
                .with(GroupNorm::new(3, 9).init(&device)),
        ),
        ("nearest", net().with(Upsample::new([2, 3]))),
        (
            "bilinear",
            net().with(Upsample::new(2).filter(Filter::Bilinear)),
        ),
        (
            "resize",
            function(|x| {
                x.resize([5, 11], Filter::Bicubic)
                    .resize([7, 4], Filter::Nearest)
            }),
        ),
        ("max_pool", net().with(dilated.ceil_mode(true))),
        (
            "average_pool",
            net()
                .with(average.clone())
                .with(average.count_include_pad(false)),
        ),
        (
            "adaptive",
            net()
                .with(AdaptiveMaxPool2d::new([5, 4]))
                .with(AdaptiveAvgPool2d::new([3, 9])),
        ),
        (
            "arithmetic",
            function(|x| {
                let pooled = x.apply(&MaxPool2d::new(1)).pad(1, [1, 2]).slice(1, 2..10);
                (pooled * 0.5 + x.slice(3, 1..2))
                    .shuffle_channels(2)
                    .permute([0, 2, 1, 3])
                    .tanh()
            }),
        ),
    ] {
        write::<4, 4, _>(
            &folder.join(name),
            &model,
            random::normal([4, 8, 7, 6], &device),
        )?;
    }
    let attention = SelfAttention {
        qkv: Linear::new(6, 18).init(&device),
        attention: Attention::new(2).causal(true),
        proj: Linear::new(6, 6).init(&device),
    };
    let model = net()
        .with(Embedding::new(11, 6).init(&device))
        .with(attention);
    let tokens = Tensor::<1, Int>::arange(0..20, &device).remainder_scalar(11);
    write::<2, 3, _>(&folder.join("language"), &model, tokens.reshape([4, 5]))
}

//! ResNet-50 as a user would write it, with the whole image command line:
//!
//! `cargo run --release --example resnet50 -- bench train --arch my_resnet50`

use std::process::ExitCode;

use flashover::models::{Family, Model, Network, Outputs, Spec};
use flashover::nn::cpu::BestFit;
use flashover::nn::graph::{Forward, Value};
use flashover::nn::layers::{Init, Sequential};
use flashover::prelude::*;

#[global_allocator]
static ALLOCATOR: BestFit<mimalloc::MiMalloc> = BestFit::new(mimalloc::MiMalloc);

#[derive(Module, Debug)]
struct Bottleneck {
    reduce: Sequential,
    mix: Sequential,
    expand: Sequential,
    shortcut: Option<Sequential>,
}

impl Forward for Bottleneck {
    fn forward(&self, x: Value) -> Value {
        let y = x.apply(&self.reduce).relu().apply(&self.mix).relu();
        (y.apply(&self.expand) + x.apply(&self.shortcut)).relu()
    }
}

#[derive(Module, Debug)]
struct ResNet50 {
    stem: Sequential,
    blocks: Vec<Bottleneck>,
    fc: Linear,
}

impl Network for ResNet50 {
    fn forward(&self, images: Value) -> Outputs {
        let stem = images.apply(&self.stem).relu();
        let mut x = stem.apply(&MaxPool2d::new(3).stride(2).padding(1));
        let mut maps = vec![stem];
        for block in &self.blocks {
            x = x.apply(block);
            maps.push(x.clone());
        }
        Outputs::pooled(maps, &self.fc)
    }

    fn head(&self) -> Option<&Linear> {
        Some(&self.fc)
    }
}

fn build(spec: Spec) -> Model {
    let unit = |ins, outs, kernel: usize, stride: usize| {
        let conv = Conv2d::new(ins, outs)
            .kernel(kernel)
            .stride(stride)
            .padding(kernel / 2);
        let conv = conv.bias(false).weight_init(Init::KaimingFanOut);
        let norm = BatchNorm2d::new(outs).init(spec.device);
        Sequential::new().with(conv.init(spec.device)).with(norm)
    };
    let (mut blocks, mut ins) = (Vec::new(), 64);
    for (width, depth, stride) in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)] {
        for index in 0..depth {
            let stride = if index == 0 { stride } else { 1 };
            blocks.push(Bottleneck {
                reduce: unit(ins, width, 1, 1),
                mix: unit(width, width, 3, stride),
                expand: unit(width, 4 * width, 1, 1),
                shortcut: (index == 0).then(|| unit(ins, 4 * width, 1, stride)),
            });
            ins = 4 * width;
        }
    }
    let (stem, fc) = (
        unit(3, 64, 7, 2),
        Linear::new(ins, spec.classes).init(spec.device),
    );
    Model::new(ResNet50 { stem, blocks, fc })
}

fn main() -> Result<ExitCode> {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, -1);
    Family::new("mine", &["fc"])
        .variant("my_resnet50", build)
        .register()?;
    Ok(flashover::run_image_commands(std::env::args_os().skip(1)))
}

//! Outputs, gradients and running statistics beside those of `scripts/golden/layers.py`.

use std::process::Command;
use std::sync::LazyLock;

use burn::module::Module;
use burn::tensor::Tensor;
use flashover_kernels::Isa;
use flashover_nn::graph::{Filter, Value};
use flashover_nn::layers::*;
use flashover_nn::ops::Activation::*;
use flashover_nn::ops::{cross_entropy, soft_cross_entropy, to_channels_first, to_channels_last};
use flashover_nn::state::StateDict;

use crate::mappers::Training;
use crate::{assert_close, device, outcome, traced};

/// The tensors of one case whose names start with `prefix`, without it.
pub fn golden(case: &str, prefix: &str) -> StateDict {
    static ALL: LazyLock<StateDict> =
        LazyLock::new(|| StateDict::read("tests/golden/layers.safetensors").unwrap());
    let mut found = StateDict::default();
    for (name, data) in ALL.iter() {
        if let Some(name) = name.strip_prefix(&format!("{case}/{prefix}")) {
            found.insert(name, data.clone());
        }
    }
    found
}

pub fn tensor<const D: usize>(case: &str, name: &str) -> Tensor<D> {
    Tensor::from_data(golden(case, "").get(name).unwrap().clone(), &device())
}

fn check<M: Module + 'static, const I: usize, const O: usize>(
    case: &str,
    layer: M,
    forward: impl Fn(&M, Tensor<I>) -> Tensor<O>,
) {
    let layer = golden(case, "before.").load_into(layer).unwrap();
    let actual = outcome(layer, tensor(case, "input"), forward, |_| {
        tensor(case, "upstream")
    });
    for (name, expected) in golden(case, "").iter() {
        if !["input", "upstream"].contains(&name) && !name.starts_with("before.") {
            assert_close(
                &format!("{case} {name}"),
                actual.get(name).unwrap(),
                expected,
            );
        }
    }
}

fn check_images<M: Module + 'static>(
    case: &str,
    layer: M,
    forward: impl Fn(&M, Tensor<4>) -> Tensor<4>,
) {
    check(case, layer, |layer, x| {
        to_channels_first(forward(layer, to_channels_last(x)))
    });
}

#[derive(Module, Debug)]
struct Residual {
    conv1: Conv2d,
    bn1: BatchNorm2d,
    conv2: Conv2d,
    bn2: BatchNorm2d,
}

impl Residual {
    fn new() -> Self {
        Self {
            conv1: Conv2d::new(5, 7).kernel(3).padding(1).init(&device()),
            bn1: BatchNorm2d::new(7).init(&device()),
            conv2: Conv2d::new(7, 5).bias(false).init(&device()),
            bn2: BatchNorm2d::new(5).init(&device()),
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let (x, shortcut) = conv_norm(x, &self.conv1, &self.bn1).activate_with_shortcut(Relu);
        conv_norm(x, &self.conv2, &self.bn2)
            .plus(shortcut)
            .activate(Relu)
    }
}

#[test]
fn convolutions_match_pytorch() {
    let odd = Conv2d::new(6, 9)
        .kernel([3, 2])
        .stride([2, 1])
        .padding([2, 1]);
    let convs = [
        ("conv_odd", odd.dilation([1, 2]).groups(3)),
        (
            "conv_stem",
            Conv2d::new(3, 5).kernel(7).stride(2).padding(3).bias(false),
        ),
        ("conv_winograd", Conv2d::new(16, 16).kernel(3).padding(1)),
    ];
    for (case, conv) in convs {
        check_images(case, conv.init(&device()), Conv2d::forward);
    }
    check(
        "linear",
        Linear::new(19, 7).init(&device()),
        Linear::forward::<3>,
    );
}

#[test]
fn norms_match_pytorch() {
    let norm = BatchNorm2d::new(3).eps(1e-3).momentum(0.3);
    check_images("norm", norm.init(&device()), BatchNorm2d::forward);
    check_images("residual", Residual::new(), Residual::forward);
}

#[derive(Module, Debug)]
struct Dense {
    convs: Vec<Conv2d>,
    norms: Vec<BatchNorm2d>,
}

#[test]
fn dense_blocks_match_pytorch() {
    let conv = |(ins, outs, kernel)| {
        let conv = Conv2d::new(ins, outs).kernel(kernel).padding(kernel / 2);
        conv.bias(false).init(&device())
    };
    let dense = Dense {
        convs: [(3, 6, 3), (6, 5, 1), (11, 4, 3), (15, 7, 1)]
            .map(conv)
            .into(),
        norms: [6, 6, 11, 15]
            .map(|channels| BatchNorm2d::new(channels).init(&device()))
            .into(),
    };
    check_images("dense", dense, |Dense { convs, norms }, x| {
        traced(x, |x| {
            let x = x.apply(&convs[0]).apply(&norms[0]).relu();
            let mut x = x.apply(&MaxPool2d::new(3).stride(2).padding(1));
            let layer =
                |x: &Value, index: usize| x.apply(&norms[index]).relu().apply(&convs[index]);
            for index in [1, 2] {
                x = Value::concat([x.clone(), layer(&x, index)], 3);
            }
            layer(&x, 3).apply(&AvgPool2d::new(2))
        })
    });
}

#[test]
fn the_layers_of_decoders_match_pytorch() {
    let plain = ConvTranspose2d::new(6, 5).kernel(2).stride(2).bias(false);
    let odd = ConvTranspose2d::new(6, 9)
        .kernel([3, 2])
        .stride([3, 2])
        .padding([2, 0]);
    let odd = odd.output_padding([2, 1]).groups(3).dilation([1, 2]);
    for (case, conv) in [("transpose", plain), ("transpose_odd", odd)] {
        check_images(case, conv.init(&device()), ConvTranspose2d::forward);
    }
    check_images("nearest", Upsample::new([2, 3]), Upsample::forward);
    check_images(
        "bilinear",
        Upsample::new(2).filter(Filter::Bilinear),
        Upsample::forward,
    );
    check_images("bicubic", None::<Linear>, |_, x| {
        traced(x, |x| x.resize([3, 7], Filter::Bicubic))
    });
    check_images(
        "group_norm",
        GroupNorm::new(2, 6).init(&device()),
        GroupNorm::forward,
    );
}

#[test]
fn the_layers_of_language_models_match_pytorch() {
    check(
        "embedding",
        Embedding::new(7, 5).init(&device()),
        |table, x: Tensor<3>| {
            table.forward(Tensor::from_data([[4, 0, 4], [2, 4, 6]], &device())) * x
        },
    );
    let attention = SelfAttention {
        qkv: Linear::new(6, 18).init(&device()),
        attention: Attention::new(2).causal(true),
        proj: Linear::new(6, 6).init(&device()),
    };
    check("causal", attention, |layer, x| {
        traced::<3, 3>(x, |x| x.apply(layer))
    });
}

#[test]
fn fixed_statistics_match_pytorch() {
    let case = "residual_eval";
    check_images(
        case,
        Residual::new().map(&mut Training(false)),
        Residual::forward,
    );

    let folded = golden(case, "before.")
        .load_into(Residual::new())
        .unwrap()
        .valid();
    let output = folded.forward(to_channels_last(tensor(case, "input").without_autodiff()));
    crate::assert_same(to_channels_first(output), tensor(case, "output"));
}

#[test]
fn pools_match_pytorch() {
    let max = MaxPool2d::new(3).stride(2).padding(1);
    check_images("max_pool", max, MaxPool2d::forward);
    let max = MaxPool2d::new([2, 3])
        .stride([3, 2])
        .padding(1)
        .dilation([2, 1]);
    check_images("max_pool_ceil", max.ceil_mode(true), MaxPool2d::forward);
    let average = || AvgPool2d::new(3).stride(2).padding(1);
    check_images("avg_pool", average().ceil_mode(true), AvgPool2d::forward);
    check_images(
        "avg_pool_inside",
        average().count_include_pad(false),
        AvgPool2d::forward,
    );
    check_images(
        "adaptive_avg",
        AdaptiveAvgPool2d::new([3, 9]),
        AdaptiveAvgPool2d::forward,
    );
    check_images(
        "adaptive_max",
        AdaptiveMaxPool2d::new([5, 2]),
        AdaptiveMaxPool2d::forward,
    );
}

#[test]
fn losses_match_pytorch() {
    let labels = || Tensor::from_data([6, 0, 3], &device());
    check("loss", None::<Linear>, |_, logits| {
        cross_entropy(logits, labels())
    });
    let smoothed = labels().one_hot::<2>(7).float() * 0.3 + 0.1;
    check("soft_loss", None::<Linear>, |_, logits| {
        soft_cross_entropy(logits, smoothed.clone())
    });
}

/// A process picks its instruction set once, so each of the others gets a process of its own.
#[test]
fn every_instruction_set_gives_these_values() {
    for isa in Isa::available() {
        let mut tests = Command::new(std::env::current_exe().unwrap());
        let run = tests
            .arg("match_pytorch")
            .env("FLASHOVER_ISA", isa.name())
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&run.stdout);
        assert!(report.contains("ok. 8 passed"), "{}: {report}", isa.name());
    }
}

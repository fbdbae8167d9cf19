//! Small cases of every operation, each with its output and its gradients.
//!
//! Odd shapes reach the plain kernels, and multiples of 32 the wide and the fused ones.

use burn::module::{Module, Param};
use burn::tensor::{Device, Int, Tensor};

use super::Results;
use crate::graph::{Filter, Value, eager};
use crate::layers::*;
use crate::ops::Activation::*;
use crate::optim::{AdamW, Average, Clip, Optimizer, RmsProp, Sgd};
use crate::state::{StateDict, Weights};
use crate::{ops, random};

type Work = Box<dyn Fn(&Device) -> Results>;

#[derive(Default)]
struct Cases(Vec<(String, Work)>);

pub(super) fn all() -> Vec<(String, Work)> {
    let mut cases = Cases::default();
    let groups = [
        convolutions,
        linear_layers,
        norms,
        fused_blocks,
        activations,
        pools,
        rearranging,
        sums_and_products,
        decoders,
        attention,
        losses,
        images,
        optimizers,
    ];
    groups.iter().for_each(|add| add(&mut cases));
    cases.0
}

pub(super) fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.into_data().iter().collect()
}

/// A fresh norm's ones and zeros would hide a missing factor.
fn perturbed<M: Module + 'static>(mut module: M) -> M {
    (&mut module as &mut dyn Weights).change_values(&|_| true, &mut |_, values| {
        let noise = random::uniform([values.view().len()], &Device::flex()).into_data();
        let values = values.host_mut().iter_mut().zip(noise.iter::<f32>());
        values.for_each(|(value, noise)| *value += noise * 0.1);
    });
    module
}

/// The output, every gradient for a random upstream one, and the module's state afterwards.
pub(super) fn pass<M: Module + 'static, const I: usize, const O: usize>(
    module: M,
    input: Tensor<I>,
    forward: impl Fn(&M, Tensor<I>) -> Tensor<O>,
) -> Results {
    let (module, device, input) = (perturbed(module), input.device(), input.require_grad());
    let output = forward(&module, input.clone());
    let upstream = random::normal(output.dims(), &device);
    let mut grads = (output.clone() * upstream).sum().backward();
    let mut results = vec![
        ("output".into(), values(output)),
        (
            "input's gradient".into(),
            values(input.grad(&grads).unwrap()),
        ),
    ];
    let module: &dyn Weights = &module;
    module.take_gradients(&mut grads, &|_| true, &mut |name, grad| {
        results.push((format!("{name}'s gradient"), grad.view().read().into()));
    });
    module.read_values(&mut |name, _, values| results.push((name.into(), values.read().into())));
    results
}

impl Cases {
    fn add(&mut self, case: &str, work: impl Fn(&Device) -> Results + 'static) {
        self.0.push((case.into(), Box::new(work)));
    }

    fn layer<M: Module + 'static, const I: usize, const O: usize>(
        &mut self,
        case: &str,
        shape: [usize; I],
        build: impl Fn(&Device) -> M + 'static,
        forward: impl Fn(&M, Tensor<I>) -> Tensor<O> + 'static,
    ) {
        self.add(case, move |device| {
            pass(build(device), random::normal(shape, device), &forward)
        });
    }

    /// For an operation without parameters.
    fn op<const O: usize>(
        &mut self,
        case: &str,
        shape: [usize; 4],
        op: impl Fn(Tensor<4>) -> Tensor<O> + 'static,
    ) {
        self.layer(case, shape, |_| None::<Linear>, move |_, input| op(input));
    }
}

fn parameter<const D: usize>(shape: [usize; D], device: &Device) -> Param<Tensor<D>> {
    Param::from_tensor(random::normal(shape, device))
}

fn convolutions(cases: &mut Cases) {
    let odd = Conv2d::new(6, 9)
        .kernel([3, 2])
        .stride([2, 1])
        .padding([2, 1]);
    let padded =
        |ins, outs, kernel: usize| Conv2d::new(ins, outs).kernel(kernel).padding(kernel / 2);
    let convolutions = [
        ("odd", 6, odd.dilation([1, 2]).groups(3)),
        ("strided", 6, padded(6, 5, 3).stride(2)),
        ("pointwise", 6, Conv2d::new(6, 4).bias(false)),
        (
            "depthwise",
            6,
            Conv2d::new(6, 6).kernel(3).stride(2).groups(6),
        ),
        ("stem", 3, padded(3, 32, 7).stride(2)),
        ("wide", 32, padded(32, 64, 3)),
        ("wide, grouped", 64, padded(64, 64, 3).groups(8)),
        ("wide, depthwise", 32, padded(32, 32, 5).groups(32)),
    ];
    for (case, channels, conv) in convolutions {
        let (case, build) = (format!("convolution, {case}"), move |device: &_| {
            conv.init(device)
        });
        cases.layer(&case, [2, 7, 6, channels], build, Conv2d::forward);
    }
}

fn linear_layers(cases: &mut Cases) {
    let build = |device: &_| Linear::new(19, 7).init(device);
    cases.layer("linear", [2, 3, 19], build, Linear::forward::<3>);
    let build = |device: &_| {
        (
            LayerNorm::new(64).init(device),
            Linear::new(64, 32).init(device),
            LayerNorm::new(32).init(device),
        )
    };
    cases.layer(
        "linear between layer norms",
        [4, 33, 64],
        build,
        |(a, b, c), input| eager::<3>(Value::input(input).apply(a).apply(b).apply(c)),
    );
}

pub(super) type Block = (Conv2d, BatchNorm2d, Conv2d, BatchNorm2d);

pub(super) fn block(device: &Device) -> Block {
    let conv = || Conv2d::new(6, 6).bias(false).init(device);
    let norm = || BatchNorm2d::new(6).momentum(0.3).init(device);
    (conv(), norm(), conv(), norm())
}

fn residual((conv1, bn1, conv2, bn2): &Block, input: Tensor<4>) -> Tensor<4> {
    let (x, shortcut) = conv_norm(input, conv1, bn1).activate_with_shortcut(Silu);
    conv_norm(x, conv2, bn2).plus(shortcut).activate(Relu)
}

fn norms(cases: &mut Cases) {
    cases.layer("batch norm", [2, 7, 6, 6], block, residual);
    let frozen = |device: &_| block(device).freeze();
    cases.layer("batch norm, frozen", [2, 7, 6, 6], frozen, residual);
    let build = |device: &_| LayerNorm::new(7).init(device);
    cases.layer("layer norm", [2, 3, 7], build, LayerNorm::forward::<3>);
    cases.add("batch norm, evaluation", |device| {
        let input = random::normal([2, 7, 6, 6], device).without_autodiff();
        vec![(
            "output".into(),
            values(residual(&block(device).valid(), input)),
        )]
    });
}

/// What cuDNN can fuse: a norm's sums, a norm before a convolution, and all of a block in inference.
fn fused_blocks(cases: &mut Cases) {
    let build = |device: &Device| {
        let conv = |kernel: usize| {
            Conv2d::new(64, 64)
                .kernel(kernel)
                .padding(kernel / 2)
                .bias(false)
        };
        [1, 3, 1].map(|kernel| (conv(kernel).init(device), BatchNorm2d::new(64).init(device)))
    };
    let forward = |layers: &[(Conv2d, BatchNorm2d); 3], input| {
        let (x, unit) = (Value::input(input), |x: &Value, at: usize| {
            x.apply(&layers[at].0).apply(&layers[at].1)
        });
        let y = (unit(&unit(&unit(&x, 0).relu(), 1).relu(), 2) + &x).relu();
        eager::<4>(y.tanh() + y)
    };
    cases.layer("residual block", [4, 12, 12, 64], build, forward);
    cases.add("residual block, evaluation", move |device| {
        let input = random::normal([4, 12, 12, 64], device).without_autodiff();
        vec![(
            "output".into(),
            values(forward(&perturbed(build(device)).valid(), input)),
        )]
    });
}

fn activations(cases: &mut Cases) {
    for activation in [Relu, Relu6, Sigmoid, Silu, Hardsigmoid, Hardswish, Gelu] {
        cases.op(&format!("{activation:?}"), [1, 3, 5, 7], move |input| {
            ops::activate(input * 4.0, activation)
        });
    }
}

fn pools(cases: &mut Cases) {
    let shape = [2, 7, 6, 3];
    let max = MaxPool2d::new(3).stride(2).padding(1);
    cases.op("max pool", shape, move |input| max.forward(input));
    let max = MaxPool2d::new([2, 3]).stride([3, 2]).padding(1);
    let max = max.dilation([2, 1]).ceil_mode(true);
    cases.op("max pool, ceil", shape, move |input| max.forward(input));
    let average = || AvgPool2d::new(3).stride(2).padding(1);
    for (case, pool) in [
        ("average pool", average()),
        ("average pool, ceil", average().ceil_mode(true)),
        ("average pool, inside", average().count_include_pad(false)),
    ] {
        cases.op(case, shape, move |input| pool.forward(input));
    }
    cases.op("adaptive average pool", shape, |it| {
        AdaptiveAvgPool2d::new([3, 9]).forward(it)
    });
    cases.op("adaptive max pool", shape, |it| {
        AdaptiveMaxPool2d::new([5, 4]).forward(it)
    });
    cases.op("global pool", shape, global_average_pool);
    cases.op("wide pools", [2, 21, 19, 32], |input| {
        global_average_pool(MaxPool2d::new(3).stride(2).forward(input))
    });
}

fn rearranging(cases: &mut Cases) {
    cases.op("slice, concat, shuffle", [2, 3, 1, 6], |input| {
        let part = ops::select_channels(input.clone(), 1..4);
        let parts = vec![part, ops::add(input.clone(), input)];
        ops::shuffle_channels(ops::concat_channels(parts), 3)
    });
    let build = |device: &_| parameter([1, 2, 15], device);
    cases.layer(
        "permute, repeat, pad",
        [2, 3, 5, 4],
        build,
        |token, input| {
            let x = Value::input(input);
            let rows = x.permute([0, 3, 1, 2]).reshape([2, 4, 15]);
            let joined = Value::concat([x.parameter(token), rows], 1);
            eager::<3>(joined.pad(2, [1, 2]).slice(1, 1..5).tanh())
        },
    );
}

fn sums_and_products(cases: &mut Cases) {
    for shape in [
        [2, 3, 4, 6],
        [2, 1, 1, 6],
        [1, 1, 1, 6],
        [2, 1, 1, 1],
        [1, 3, 1, 6],
        [1, 3, 4, 6],
    ] {
        let build = move |device: &_| (parameter(shape, device), parameter(shape, device));
        cases.layer(
            &format!("add and multiply {shape:?}"),
            [2, 3, 4, 6],
            build,
            |(a, b), input| {
                let x = Value::input(input);
                eager::<4>((&x + x.parameter(a)) * x.parameter(b) + &x * 0.5)
            },
        );
    }
}

fn decoders(cases: &mut Cases) {
    let shape = [2, 5, 3, 6];
    let odd = ConvTranspose2d::new(6, 9)
        .kernel([3, 2])
        .stride([3, 2])
        .padding([2, 0]);
    let odd = odd.output_padding([2, 1]).groups(3);
    cases.layer(
        "transposed convolution",
        shape,
        move |it| odd.init(it),
        ConvTranspose2d::forward,
    );
    cases.layer(
        "group norm",
        shape,
        |it| GroupNorm::new(2, 6).init(it),
        GroupNorm::forward,
    );
    for filter in [
        Filter::Nearest,
        Filter::Bilinear,
        Filter::BicubicAntialiased,
    ] {
        cases.op(&format!("resize, {filter:?}"), shape, move |it| {
            eager::<4>(Value::input(it).resize([3, 7], filter))
        });
    }
    cases.layer(
        "embedding",
        [2, 3, 5],
        |it| Embedding::new(7, 5).init(it),
        |table, input: Tensor<3>| {
            table.forward(Tensor::from_data([[4, 0, 4], [2, 4, 6]], &input.device())) * input
        },
    );
}

fn attention(cases: &mut Cases) {
    for causal in [false, true] {
        for (tokens, head_len) in [(5, 3), (50, 64)] {
            let attention = Attention::new(2).scale(0.2).causal(causal);
            let case = format!(
                "attention, heads of {head_len}{}",
                if causal { ", causal" } else { "" }
            );
            cases.op(&case, [2, 1, tokens, 6 * head_len], move |qkv| {
                attention.forward(qkv)
            });
        }
    }
    let build = |device: &_| (parameter([2], device), parameter([2, 4, 4], device));
    for windows in [Windows::ShiftedSquares(2), Windows::Grid(2)] {
        cases.layer(
            &format!("attention, {windows:?}"),
            [2, 4, 6, 18],
            build,
            move |(scales, bias), qkv| {
                let qkv = Value::input(qkv);
                let (bias, scales) = (qkv.parameter(bias), qkv.parameter(scales));
                let attention = Attention::new(2).windows(windows);
                eager::<4>(attention.attend(&qkv, Some(&bias), Some(&scales)))
            },
        );
    }
}

fn losses(cases: &mut Cases) {
    let nothing = |_: &_| None::<Linear>;
    cases.layer("cross-entropy, labels", [3, 7], nothing, |_, logits| {
        let labels = Tensor::<1, Int>::from_data([6, 0, 3], &logits.device());
        ops::cross_entropy(logits * 30.0, labels)
    });
    cases.layer(
        "cross-entropy, probabilities",
        [3, 7],
        nothing,
        |_, logits| {
            let targets = random::uniform([3, 7], &logits.device());
            ops::soft_cross_entropy(logits, targets.clone() / targets.sum_dim(1))
        },
    );
    cases.add("top-k", |device| {
        // Whole numbers have ties, and no precision rounds them.
        let logits = ops::activate((random::normal([64, 40], device) * 4.0).round(), Relu);
        let labels = Tensor::<1, Int>::arange(0..64, device) % 40;
        let counts = ops::count_top_k(logits, labels, [1, 5, 30]);
        vec![(
            "counts".into(),
            counts.into_iter().flat_map(values).collect(),
        )]
    });
}

fn images(cases: &mut Cases) {
    for width in [1, 2, 3, 8] {
        cases.add(&format!("images of width {width}"), move |device| {
            let bytes: Vec<u8> = (0..9 * width).map(|at| (255 + at * 77) as u8).collect();
            let (mean, std) = ([0.1, 0.5, 0.9], [0.2, 0.3, 0.4]);
            let images = ops::normalize_images(&bytes, [1, 3, width, 3], mean, std, device);
            vec![("images".into(), values(images))]
        });
    }
}

fn optimizers(cases: &mut Cases) {
    let sgd = Sgd::new(0.1).momentum(0.9).weight_decay(0.1);
    let rules: [(Optimizer, Clip); 3] = [
        (sgd.nesterov(true).into(), Clip::Norm(1.0)),
        (AdamW::new(0.1).eps(1e-3).into(), Clip::Value(0.5)),
        (
            RmsProp::new(0.1).eps(1e-3).momentum(0.5).into(),
            Clip::Norm(1e3),
        ),
    ];
    for (optimizer, clip) in rules {
        cases.add(optimizer.name(), move |device| {
            train(&optimizer, clip, device)
        });
    }
}

/// Three steps of two backward passes each, with a trip through a state dict after each.
pub(crate) fn train(optimizer: &Optimizer, clip: Clip, device: &Device) -> Results {
    const SOUND: &str = "the case has sound settings";
    let (mut layer, mut average) = (LayerNorm::new(1500).init(device), Average::default());
    let (mut live, mut norms) = (optimizer.clone(), Vec::new());
    for _ in 0..3 {
        for _ in 0..2 {
            let [input, target] = [(); 2].map(|()| random::normal([2, 3, 1500], device));
            live.backward(&layer, (layer.forward(input) * target).sum())
                .expect(SOUND);
        }
        norms.push(live.gradient_norm() as f32);
        live.clip(clip).expect(SOUND);
        live.step(&mut layer).expect(SOUND);
        average.update(&layer, 0.25);
        let saved = live.state_dict(&layer);
        live = optimizer.clone();
        live.load_state_dict(&layer, saved).expect(SOUND);
    }
    let mut all = StateDict::of(&layer as &dyn Weights);
    all.nest("average", average.state_dict(&layer));
    all.nest("optimizer", live.state_dict(&layer));
    let rows = all
        .iter()
        .map(|(name, data)| (name.into(), data.iter().collect()));
    rows.chain([("norms".into(), norms)]).collect()
}

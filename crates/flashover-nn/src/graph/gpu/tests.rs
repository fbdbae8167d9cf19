//! Every operation's output and gradients beside those of the CPU's kernels.

use burn::module::{Module, Param};
use burn::tensor::{Device, Int, Tensor};

use crate::device::testing::{Results, assert_agrees, on_gpu};
use crate::graph::{Filter, Value, eager};
use crate::layers::*;
use crate::ops;
use crate::ops::Activation::*;
use crate::precision::Precision;
use crate::random;
use crate::state::Weights;

const TOLERANCE: f32 = 2e-5;

fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.into_data().iter().collect()
}

/// The output, every gradient for a random upstream one, and the module's state afterwards.
fn pass<M: Module + 'static, const I: usize, const O: usize>(
    mut module: M,
    input: Tensor<I>,
    forward: impl Fn(&M, Tensor<I>) -> Tensor<O>,
) -> Results {
    let (device, input) = (input.device(), input.require_grad());
    // A fresh norm's ones and zeros would hide a missing factor.
    (&mut module as &mut dyn Weights).change_values(&|_| true, &mut |_, values| {
        let noise = random::uniform([values.view().len()], &Device::flex()).into_data();
        let values = values.host_mut().iter_mut().zip(noise.iter::<f32>());
        values.for_each(|(value, noise)| *value += noise * 0.1);
    });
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

#[track_caller]
fn check<M: Module + 'static, const I: usize, const O: usize>(
    case: &str,
    shape: [usize; I],
    build: impl Fn(&Device) -> M,
    forward: impl Fn(&M, Tensor<I>) -> Tensor<O>,
) {
    assert_agrees(case, TOLERANCE, |device| {
        pass(build(device), random::normal(shape, device), &forward)
    });
}

/// For an operation without parameters.
#[track_caller]
fn check_op<const O: usize>(case: &str, shape: [usize; 4], op: impl Fn(Tensor<4>) -> Tensor<O>) {
    check(case, shape, |_| None::<Linear>, |_, input| op(input));
}

fn parameter<const D: usize>(shape: [usize; D], device: &Device) -> Param<Tensor<D>> {
    Param::from_tensor(random::normal(shape, device))
}

#[test]
fn convolutions_agree() {
    let odd = Conv2d::new(6, 9)
        .kernel([3, 2])
        .stride([2, 1])
        .padding([2, 1]);
    let cases = [
        ("odd", odd.dilation([1, 2]).groups(3)),
        ("strided", Conv2d::new(6, 5).kernel(3).stride(2).padding(1)),
        ("pointwise", Conv2d::new(6, 4).bias(false)),
        ("depthwise", Conv2d::new(6, 6).kernel(3).stride(2).groups(6)),
    ];
    for (case, conv) in cases {
        check(
            case,
            [2, 7, 6, 6],
            |device| conv.init(device),
            Conv2d::forward,
        );
    }
}

#[test]
fn linear_layers_agree() {
    let build = |device: &_| Linear::new(19, 7).init(device);
    check("linear", [2, 3, 19], build, Linear::forward::<3>);
}

type Block = (Conv2d, BatchNorm2d, Conv2d, BatchNorm2d);

fn block(device: &Device) -> Block {
    let conv = || Conv2d::new(6, 6).bias(false).init(device);
    let norm = || BatchNorm2d::new(6).momentum(0.3).init(device);
    (conv(), norm(), conv(), norm())
}

fn residual((conv1, bn1, conv2, bn2): &Block, input: Tensor<4>) -> Tensor<4> {
    let (x, shortcut) = conv_norm(input, conv1, bn1).activate_with_shortcut(Silu);
    conv_norm(x, conv2, bn2).plus(shortcut).activate(Relu)
}

#[test]
fn norms_agree() {
    check("residual", [2, 7, 6, 6], block, residual);
    let frozen = |device: &_| block(device).freeze();
    check("frozen", [2, 7, 6, 6], frozen, residual);
    let build = |device: &_| LayerNorm::new(7).init(device);
    check("layer norm", [2, 3, 7], build, LayerNorm::forward::<3>);
    assert_agrees("evaluation", TOLERANCE, |device| {
        let input = random::normal([2, 7, 6, 6], device).without_autodiff();
        vec![(
            "output".into(),
            values(residual(&block(device).valid(), input)),
        )]
    });
}

#[test]
fn activations_agree() {
    for activation in [Relu, Relu6, Sigmoid, Silu, Hardsigmoid, Hardswish, Gelu] {
        check_op(&format!("{activation:?}"), [1, 3, 5, 7], |input| {
            ops::activate(input * 4.0, activation)
        });
    }
}

#[test]
fn a_nan_survives_a_relu() {
    let output = on_gpu(|device| ops::activate(Tensor::<1>::from_data([f32::NAN], device), Relu));
    assert!(values(output)[0].is_nan());
}

#[test]
fn pools_agree() {
    let shape = [2, 7, 6, 3];
    let max = MaxPool2d::new(3).stride(2).padding(1);
    check_op("max", shape, |input| max.forward(input));
    let max = MaxPool2d::new([2, 3]).stride([3, 2]).padding(1);
    let max = max.dilation([2, 1]).ceil_mode(true);
    check_op("max, ceil", shape, |input| max.forward(input));
    let average = || AvgPool2d::new(3).stride(2).padding(1);
    for (case, pool) in [
        ("average", average()),
        ("average, ceil", average().ceil_mode(true)),
        ("average, inside", average().count_include_pad(false)),
    ] {
        check_op(case, shape, |input| pool.forward(input));
    }
    check_op("adaptive", shape, |it| {
        AdaptiveAvgPool2d::new([3, 9]).forward(it)
    });
    check_op("adaptive max", shape, |it| {
        AdaptiveMaxPool2d::new([5, 4]).forward(it)
    });
    check_op("global", shape, global_average_pool);
}

#[test]
fn rearranging_agrees() {
    check_op("channels", [2, 3, 1, 6], |input| {
        let part = ops::select_channels(input.clone(), 1..4);
        let parts = vec![part, ops::add(input.clone(), input)];
        ops::shuffle_channels(ops::concat_channels(parts), 3)
    });
    let build = |device: &_| parameter([1, 2, 15], device);
    check("tokens", [2, 3, 5, 4], build, |token, input| {
        let x = Value::input(input);
        let rows = x.permute([0, 3, 1, 2]).reshape([2, 4, 15]);
        let joined = Value::concat([x.parameter(token), rows], 1);
        eager::<3>(joined.pad(2, [1, 2]).slice(1, 1..5).tanh())
    });
}

#[test]
fn sums_and_products_agree_however_they_broadcast() {
    for shape in [
        [2, 3, 4, 6],
        [2, 1, 1, 6],
        [1, 1, 1, 6],
        [2, 1, 1, 1],
        [1, 3, 1, 6],
        [1, 3, 4, 6],
    ] {
        let build = |device: &_| (parameter(shape, device), parameter(shape, device));
        check(
            &format!("{shape:?}"),
            [2, 3, 4, 6],
            build,
            |(a, b), input| {
                let x = Value::input(input);
                eager::<4>((&x + x.parameter(a)) * x.parameter(b) + &x * 0.5)
            },
        );
    }
}

#[test]
fn the_layers_of_decoders_agree() {
    let shape = [2, 5, 3, 6];
    let odd = ConvTranspose2d::new(6, 9)
        .kernel([3, 2])
        .stride([3, 2])
        .padding([2, 0]);
    let odd = odd.output_padding([2, 1]).groups(3);
    check(
        "transpose",
        shape,
        |it| odd.init(it),
        ConvTranspose2d::forward,
    );
    check(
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
        check_op("resize", shape, |it| {
            eager::<4>(Value::input(it).resize([3, 7], filter))
        });
    }
    check(
        "embedding",
        [2, 3, 5],
        |it| Embedding::new(7, 5).init(it),
        |table, input: Tensor<3>| {
            table.forward(Tensor::from_data([[4, 0, 4], [2, 4, 6]], &input.device())) * input
        },
    );
}

#[test]
fn attention_agrees() {
    for causal in [false, true] {
        let attention = Attention::new(2).scale(0.5).causal(causal);
        check_op("whole", [2, 1, 5, 18], |qkv| attention.forward(qkv));
    }
    let build = |device: &_| (parameter([2], device), parameter([2, 4, 4], device));
    for windows in [Windows::ShiftedSquares(2), Windows::Grid(2)] {
        check(
            &format!("{windows:?}"),
            [2, 4, 6, 18],
            build,
            |(scales, bias), qkv| {
                let qkv = Value::input(qkv);
                let (bias, scales) = (qkv.parameter(bias), qkv.parameter(scales));
                let attention = Attention::new(2).windows(windows);
                eager::<4>(attention.attend(&qkv, Some(&bias), Some(&scales)))
            },
        );
    }
}

#[test]
fn losses_agree() {
    let nothing = |_: &_| None::<Linear>;
    check("labels", [3, 7], nothing, |_, logits| {
        let labels = Tensor::<1, Int>::from_data([6, 0, 3], &logits.device());
        ops::cross_entropy(logits * 30.0, labels)
    });
    check("probabilities", [3, 7], nothing, |_, logits| {
        let targets = random::uniform([3, 7], &logits.device());
        ops::soft_cross_entropy(logits, targets.clone() / targets.sum_dim(1))
    });
}

#[test]
fn a_label_out_of_range_gives_a_loss_of_nan() {
    let loss = on_gpu(|device| {
        ops::cross_entropy(
            Tensor::zeros([2, 3], device),
            Tensor::from_data([0, 3], device),
        )
    });
    assert!(values(loss)[0].is_nan());
}

#[test]
fn images_agree_whatever_their_length() {
    for width in 1..=4 {
        assert_agrees("images", TOLERANCE, |device| {
            let bytes: Vec<u8> = (0..9 * width).map(|at| (255 + at * 77) as u8).collect();
            let (mean, std) = ([0.1, 0.5, 0.9], [0.2, 0.3, 0.4]);
            let images = ops::normalize_images(&bytes, [1, 3, width, 3], mean, std, device);
            vec![("images".into(), values(images))]
        });
    }
}

#[test]
fn dropout_keeps_the_mean() {
    let output =
        on_gpu(|device| values(Dropout::new(0.75).forward(Tensor::<1>::ones([4000], device))));
    assert!(output.iter().all(|&value| value == 0.0 || value == 4.0));
    assert!((output.iter().sum::<f32>() / 4000.0 - 1.0).abs() < 0.2);
}

#[test]
fn half_precision_stays_close_and_overflows() {
    let smooth = |(conv1, bn1, conv2, _): &Block, input| {
        let _mixed = Precision::F16Mixed.enter();
        conv2.forward(conv_norm(input, conv1, bn1).activate(Silu))
    };
    let run = |device: &Device, factor: f32| {
        let input = random::normal([2, 7, 6, 6], device);
        pass(block(device), input, |block, input| {
            smooth(block, input) * factor
        })
    };
    assert_agrees("16-mixed", 1e-2, |device| run(device, 1.0));
    let results = on_gpu(|device| run(device, 1e6));
    let (_, grad) = results
        .iter()
        .find(|it| it.0 == "2.weight's gradient")
        .unwrap();
    assert!(!grad.iter().all(|value| value.is_finite()));
}

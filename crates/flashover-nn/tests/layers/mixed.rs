//! Mixed precision, beside `f32` on rounded operands and beside PyTorch's autocast.

use burn::module::{Module, ModuleMapper, Param};
use burn::tensor::{DType, FloatDType, Tensor, TensorData};
use flashover_nn::graph::Value;
use flashover_nn::layers::*;
use flashover_nn::ops::Activation::*;
use flashover_nn::ops::{to_channels_first, to_channels_last};
use flashover_nn::precision::Precision::{self, Bf16Mixed, F16Mixed, F32};
use flashover_nn::random;
use flashover_nn::state::StateDict;

use crate::pytorch::{golden, tensor};
use crate::{assert_same, assert_same_outcome, device, outcome, traced};

/// Each with its type, and the gap between 1 and the next number of that type.
const MIXED: [(Precision, FloatDType, f64); 2] = [
    (Bf16Mixed, FloatDType::BF16, 1.0 / 128.0),
    (F16Mixed, FloatDType::F16, 1.0 / 1024.0),
];

fn round<const D: usize>(tensor: Tensor<D>, dtype: FloatDType) -> Tensor<D> {
    tensor.cast(dtype).cast(FloatDType::F32).detach()
}

struct Round(FloatDType);

impl ModuleMapper for Round {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        param.map(|weight| round(weight, self.0).require_grad())
    }
}

/// The distance between two tensors, as a share of the second's length.
fn error(actual: &TensorData, expected: &TensorData) -> f64 {
    let pairs = || actual.iter::<f64>().zip(expected.iter::<f64>());
    let distance: f64 = pairs().map(|(a, b)| (a - b).powi(2)).sum();
    (distance / pairs().map(|(_, b)| b * b).sum::<f64>()).sqrt()
}

#[test]
fn a_product_rounds_its_operands_and_nothing_else() {
    random::seed(1);
    let convs = [
        Conv2d::new(16, 7),
        Conv2d::new(16, 6).kernel([3, 2]).stride(2).groups(2),
        Conv2d::new(16, 16).kernel(3).padding(1),
        Conv2d::new(16, 16).kernel(3).padding(1).groups(16),
    ];
    for conv in convs.map(|conv| conv.bias(false).init(&device())) {
        let x = random::normal([3, 13, 14, 16], &device());
        let upstream = random::normal(conv.forward(x.clone()).dims(), &device());
        for (precision, dtype, _) in MIXED {
            // The backward pass runs outside the policy, as it does in a trainer.
            let mixed = |conv: &Conv2d, x| {
                let _entered = precision.enter();
                conv.forward(x)
            };
            let mut actual = outcome(conv.clone(), x.clone(), mixed, |_| upstream.clone());
            let (rounded, rounded_x) =
                (conv.clone().map(&mut Round(dtype)), round(x.clone(), dtype));
            let fixed = conv.valid();
            let _prepared_for_f32 = fixed.forward(x.clone().without_autodiff());
            let output = mixed(&fixed, x.clone().without_autodiff());
            assert_same(output, rounded.forward(rounded_x.clone()));

            assert_eq!(
                actual.get("after.weight"),
                StateDict::of(&conv).get("weight")
            );
            actual.nest("after", StateDict::of(&rounded));
            let upstream = |_| round(upstream.clone(), dtype);
            assert_same_outcome(
                &actual,
                &outcome(rounded, rounded_x, Conv2d::forward, upstream),
            );
        }
    }
}

#[derive(Module, Debug)]
struct Autocast<M> {
    layer: M,
}

/// PyTorch also rounds the bias and the results, each by half a gap at most.
fn check_autocast<M: Module + 'static, const D: usize>(
    kind: &str,
    layer: M,
    forward: impl Fn(&M, Tensor<D>) -> Tensor<D>,
) where
    Autocast<M>: Module,
{
    for (precision, _, gap) in MIXED {
        let (case, _entered) = (format!("{kind}_{}", precision.name()), precision.enter());
        let layer = Autocast {
            layer: layer.clone(),
        };
        let layer = golden(&case, "before.").load_into(layer).unwrap();
        let [input, upstream] = ["input", "upstream"].map(|name| tensor(&case, name));
        let actual = outcome(layer, input, |it, x| forward(&it.layer, x), |_| upstream);
        for name in [
            "output",
            "input_grad",
            "grad.layer.weight",
            "grad.layer.bias",
        ] {
            let error = error(
                actual.get(name).unwrap(),
                golden(&case, "").get(name).unwrap(),
            );
            assert!(error < gap, "{case} {name}: {error}");
        }
    }
}

#[test]
fn products_are_within_a_rounding_of_autocast() {
    let conv = Conv2d::new(5, 7).kernel(3).stride(2).padding(1);
    check_autocast("conv", conv.init(&device()), |conv, x| {
        to_channels_first(conv.forward(to_channels_last(x)))
    });
    let linear = Linear::new(19, 7).init(&device());
    check_autocast("linear", linear, Linear::forward::<2>);
}

#[derive(Module, Debug)]
struct Net {
    convs: Vec<Conv2d>,
    norms: Vec<BatchNorm2d>,
    layer_norm: LayerNorm,
}

impl Net {
    fn new() -> Self {
        random::seed(1);
        let conv = |(ins, outs)| Conv2d::new(ins, outs).kernel(3).padding(1).bias(false);
        let expansion = Conv2d::new(16, 64).bias(false);
        let norm = |channels| BatchNorm2d::new(channels).init(&device());
        Self {
            convs: [conv((8, 8)), conv((8, 8)), conv((8, 8)), expansion]
                .map(|it| it.init(&device()))
                .into(),
            norms: [8, 8, 8, 64].map(norm).into(),
            layer_norm: LayerNorm::new(64).init(&device()),
        }
    }

    /// It has no ReLU, whose gradient a rounding could switch on or off.
    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let Self { convs, norms, .. } = self;
        let unit = |x: &Value, index: usize| x.apply(&convs[index]).apply(&norms[index]);
        traced(x, |x| {
            let x = (unit(&unit(&x, 0), 1) + x).activate(Silu);
            let new = x.apply(&norms[2]).apply(&convs[2]);
            unit(&Value::concat([x, new], 3), 3)
                .apply(&self.layer_norm)
                .gelu()
        })
    }

    fn outcome(precision: Precision, loss_scale: f32) -> StateDict {
        let (net, _entered) = (Self::new(), precision.enter());
        let input = random::normal([5, 6, 5, 8], &device());
        let upstream = |shape| random::normal(shape, &device()) * loss_scale;
        outcome(net, input, Self::forward, upstream)
    }
}

#[test]
fn a_network_stays_within_some_roundings_of_f32() {
    let exact = Net::outcome(F32, 1.0);
    for (precision, _, gap) in MIXED {
        let mixed = Net::outcome(precision, 1.0);
        assert_ne!(mixed.get("output"), exact.get("output"));
        for (name, expected) in exact.iter() {
            let is_zero = expected.iter::<f64>().all(|value| value == 0.0);
            let error = error(mixed.get(name).unwrap(), expected);
            assert!(
                is_zero || error < 4.0 * gap,
                "{precision:?} {name}: {error}"
            );
        }
    }
}

#[test]
fn fused_layers_hand_out_f32() {
    let (net, _entered) = (Net::new(), Bf16Mixed.enter());
    let input = random::normal([2, 6, 5, 8], &device()).require_grad();
    for net in [net.valid(), net] {
        let fused = || conv_norm(input.clone(), &net.convs[0], &net.norms[0]);
        let (output, shortcut) = fused().activate_with_shortcut(Relu);
        let sum = fused()
            .plus(output.clone())
            .plus(shortcut.clone())
            .activate(Relu);
        assert_eq!(
            [output, shortcut, sum].map(|it| it.dtype()),
            [DType::F32; 3]
        );
    }
}

#[test]
fn gradients_beyond_the_range_of_f16_are_not_finite() {
    for (precision, overflows) in [(F32, false), (Bf16Mixed, false), (F16Mixed, true)] {
        let outcome = Net::outcome(precision, 1e6);
        let is_finite = |name| outcome.get(name).unwrap().iter::<f32>().all(f32::is_finite);
        assert!(is_finite("output"));
        for name in ["grad.convs.0.weight", "grad.convs.3.weight", "input_grad"] {
            assert_eq!(is_finite(name), !overflows, "{precision:?} {name}");
        }
    }
}

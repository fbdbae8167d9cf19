//! The layers and losses, as a user calls them.

mod behaviour;
mod fusion;
mod mappers;
mod mixed;
mod pytorch;
mod tracing;

use burn::module::Module;
use burn::tensor::{Device, Tensor, TensorData};
use flashover_nn::graph::Value;
use flashover_nn::state::StateDict;

use mappers::ToGradients;

fn device() -> Device {
    Device::flex().autodiff()
}

fn traced<const I: usize, const O: usize>(
    x: Tensor<I>,
    forward: impl FnOnce(Value) -> Value,
) -> Tensor<O> {
    forward(Value::input(x)).evaluate().unwrap()
}

/// Within 2e-5 of the largest expected value, or of 1. NaN fails.
#[track_caller]
fn assert_close(name: &str, actual: &TensorData, expected: &TensorData) {
    assert_eq!(actual.num_elements(), expected.num_elements(), "{name}");
    if expected.rank() > 0 {
        assert_eq!(actual.shape(), expected.shape(), "{name}");
    }
    let tolerance = 2e-5
        * expected
            .iter::<f64>()
            .fold(1.0, |most, it| it.abs().max(most));
    for (actual, expected) in actual.iter::<f64>().zip(expected.iter::<f64>()) {
        assert!(
            (actual - expected).abs() <= tolerance,
            "{name}: {actual} is not {expected}"
        );
    }
}

#[track_caller]
fn assert_same<const D: usize>(actual: Tensor<D>, expected: Tensor<D>) {
    assert_close("tensor", &actual.into_data(), &expected.into_data());
}

/// The output of one pass, the gradients that `upstream` gives, and the state afterwards.
fn outcome<M: Module + 'static, const I: usize, const O: usize>(
    layer: M,
    input: Tensor<I>,
    forward: impl FnOnce(&M, Tensor<I>) -> Tensor<O>,
    upstream: impl FnOnce([usize; O]) -> Tensor<O>,
) -> StateDict {
    let input = input.require_grad();
    let output = forward(&layer, input.clone());
    let grads = (output.clone() * upstream(output.dims())).sum().backward();
    let mut outcome = StateDict::default();
    outcome.insert("output", output.into_data());
    outcome.insert("input_grad", input.grad(&grads).unwrap().into_data());
    outcome.nest("after", StateDict::of(&layer));
    outcome.nest("grad", StateDict::of(&layer.map(&mut ToGradients(grads))));
    outcome
}

#[track_caller]
fn assert_same_outcome(actual: &StateDict, expected: &StateDict) {
    for (name, expected) in expected.iter() {
        assert_close(name, actual.get(name).unwrap(), expected);
    }
}

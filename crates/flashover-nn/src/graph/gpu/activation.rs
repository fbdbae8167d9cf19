//! Activations, alone or as the last stage of a norm.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use burn::tensor::Tensor;
use burn::tensor::activation::sigmoid;
use flashover_kernels::Activation;

use super::{Call, Done, Gpu, as_rows, given, widen};
use crate::graph::op::INPUT;

impl Gpu {
    pub(super) fn activate(&self, mut call: Call, activation: Activation) -> Done {
        // A reshape would end Burn's fusion, so images stay as they are.
        match call.node.shape.rank() {
            4 => {
                let input = call.take::<4>(INPUT);
                self.activate_as(&call, input, activation)
            }
            _ => {
                let input = call.take_as(INPUT, as_rows(&call.node.shape));
                self.activate_as(&call, input, activation)
            }
        }
    }

    fn activate_as<const D: usize>(
        &self,
        call: &Call,
        input: Tensor<D>,
        activation: Activation,
    ) -> Done {
        let output = apply(activation, input.clone());
        // The next layer keeps the output anyway.
        let known = match activation.is_known_by_output() {
            true => self.round(output.clone()),
            false => self.round(input),
        };
        call.done(output, move |grad| {
            [given(input_grad(activation, widen(known), grad))]
        })
    }
}

pub(super) fn apply<const D: usize>(activation: Activation, x: Tensor<D>) -> Tensor<D> {
    match activation {
        Activation::Identity => x,
        Activation::Relu => relu(x),
        Activation::Relu6 => relu6(x),
        Activation::Sigmoid => sigmoid(x),
        Activation::Silu => sigmoid(x.clone()) * x,
        Activation::Hardsigmoid => relu6(x + 3.0) / 6.0,
        Activation::Hardswish => relu6(x.clone() + 3.0) * x / 6.0,
        Activation::Gelu => normal_cdf(x.clone()) * x,
        other => unimplemented!("{other:?} has no form for a GPU"),
    }
}

/// The gradient of the input `x`, given that of the output.
pub(super) fn input_grad<const D: usize>(
    activation: Activation,
    x: Tensor<D>,
    grad: Tensor<D>,
) -> Tensor<D> {
    let zero_up_to = |grad: Tensor<D>, edge| grad.mask_fill(x.clone().lower_equal_elem(edge), 0.0);
    let zero_from = |grad: Tensor<D>, edge| grad.mask_fill(x.clone().greater_equal_elem(edge), 0.0);
    match activation {
        Activation::Identity => grad,
        Activation::Relu => zero_up_to(grad, 0.0),
        Activation::Relu6 => zero_from(zero_up_to(grad, 0.0), 6.0),
        Activation::Sigmoid => {
            let gate = sigmoid(x);
            grad * gate.clone() * (1.0 - gate)
        }
        Activation::Silu => {
            let gate = sigmoid(x.clone());
            grad * gate.clone() * (x * (1.0 - gate) + 1.0)
        }
        Activation::Hardsigmoid => zero_from(zero_up_to(grad / 6.0, -3.0), 3.0),
        Activation::Hardswish => {
            let slope = (x.clone() / 3.0 + 0.5).mask_fill(x.clone().greater_equal_elem(3.0), 1.0);
            zero_up_to(grad * slope, -3.0)
        }
        Activation::Gelu => {
            let density = (x.clone().square() * -0.5).exp() / TAU.sqrt();
            grad * (normal_cdf(x.clone()) + x * density)
        }
        other => unimplemented!("{other:?} has no form for a GPU"),
    }
}

/// A GPU's `max` may drop a NaN, and would hide that a run has diverged.
fn relu<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    x.clone().mask_fill(x.lower_elem(0.0), 0.0)
}

fn relu6<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    relu(x.clone()).mask_fill(x.greater_elem(6.0), 6.0)
}

fn normal_cdf<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    ((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5
}

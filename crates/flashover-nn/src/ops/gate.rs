//! Sums and per-channel products of images.

use burn::tensor::Tensor;
use flashover_kernels::optim::add_scaled;
use flashover_kernels::{Gate, Isa};
use flashover_profile::Op;

use super::function::{Call, Function, Grads, Others};
use super::kept::Kept;
use super::span::Operands;
use super::{Dense, gpu, is_on_cpu};

/// `input + other` for one shape, on all threads, in `input`'s memory if nothing else holds it.
pub fn add<const D: usize>(input: Tensor<D>, other: Tensor<D>) -> Tensor<D> {
    let (shape, given) = (input.dims(), other.dims());
    assert!(shape == given, "{given:?} cannot be added to {shape:?}");
    if !is_on_cpu(&input) {
        return gpu::composed("add", input, |input| input + other);
    }
    Call::on(input).and(other).run(Add)
}

/// `[N, H, W, C]` times `[N, C]` factors, plus `residual` if there is one.
pub fn gate(input: Tensor<4>, factors: Tensor<2>, residual: Option<Tensor<4>>) -> Tensor<4> {
    let (shape, given) = (input.dims(), factors.dims());
    assert!(
        given == [shape[0], shape[3]],
        "{given:?} factors cannot scale {shape:?}"
    );
    if let Some(given) = residual.as_ref().map(Tensor::dims) {
        assert!(shape == given, "{given:?} cannot be added to {shape:?}");
    }
    if !is_on_cpu(&input) {
        return gpu::composed("gate", input, |input| {
            let scaled = input * factors.reshape([shape[0], 1, 1, shape[3]]);
            residual.into_iter().fold(scaled, Tensor::add)
        });
    }
    let keeps_input = factors.is_tracked();
    Call::on(input)
        .and(factors)
        .and_maybe(residual)
        .run(Scale { keeps_input })
}

#[derive(Debug)]
struct Add;

impl Function for Add {
    type Saved = ();

    fn describe(&self, operands: &Operands) -> Op {
        operands.streaming("add", [1, 3], [0, 0])
    }

    fn forward(self, mut input: Dense, [other, ..]: Others) -> (Dense, ()) {
        add_scaled(
            Isa::active(),
            input.values_mut(),
            1.0,
            other.expect("always given").values(),
        );
        (input, ())
    }

    fn backward((): (), grad: Dense, _: [bool; 4]) -> Grads {
        [Some(grad.clone()), Some(grad), None, None]
    }
}

#[derive(Debug)]
struct Scale {
    keeps_input: bool,
}

fn gate_of(factors: &Dense) -> Gate<'_> {
    Gate {
        factors: factors.values(),
        channels: factors.shape()[1],
    }
}

impl Function for Scale {
    /// The factors, and the input if they need a gradient.
    type Saved = (Dense, Option<Kept>);

    fn describe(&self, operands: &Operands) -> Op {
        let residual = usize::from(operands.values(2) > 0);
        let products = operands.tracked[..2].iter().filter(|&&it| it).count();
        operands.streaming(
            "gate",
            [1 + residual, 2 + residual],
            [products, 2 * products],
        )
    }

    fn forward(self, input: Dense, [factors, residual, _]: Others) -> (Dense, Self::Saved) {
        let (factors, residual) = (
            factors.expect("always given"),
            residual.as_ref().map(Dense::values),
        );
        let output = gate_of(&factors).forward(Isa::active(), input.values(), residual);
        (
            Dense::new(output, input.shape()),
            (factors, self.keeps_input.then_some(Kept::Whole(input))),
        )
    }

    fn compact((factors, input): Self::Saved) -> Self::Saved {
        (factors, input.map(Kept::compact))
    }

    fn backward((factors, input): Self::Saved, grad: Dense, wanted: [bool; 4]) -> Grads {
        let (isa, gate) = (Isa::active(), gate_of(&factors));
        let input = input.map(Kept::restore);
        let of_factors = input.map(|input| gate.factor_grad(isa, input.values(), grad.values()));
        let of_input = wanted[0].then(|| gate.forward(isa, grad.values(), None));
        [
            of_input.map(|values| Dense::new(values, grad.shape())),
            of_factors.map(|values| Dense::new(values, factors.shape())),
            wanted[2].then_some(grad),
            None,
        ]
    }
}

//! Convolution, and linear layers as its simplest case.

use std::sync::{Arc, OnceLock};

use burn::module::ParamId;
use burn::tensor::{Shape, Tensor};
use flashover_kernels::{
    Conv, Epilogue, Half, Input, Isa, Moments, Norm, Prepared, channel_sums, with_type,
};
use flashover_profile::{Backward, Op, module};

use super::dense::Stored;
use super::derived::Derived;
use super::fork::Handover;
use super::function::{Call, Function, Grads, Others};
use super::kept::{self, Kept};
use super::narrow::stored;
use super::norm::Normalize;
use super::span::{self, FLOAT, Operands};
use super::stack::{self, Stack};
use super::{Dense, Pending, gpu, is_on_cpu};

/// Where a convolution leaves the moments of its output.
pub(crate) type Measured = Arc<OnceLock<Moments>>;

/// A convolution with its operands, whose shapes fit.
pub(crate) struct Convolution {
    /// That of the weight, by which a profiler knows the layer.
    pub id: ParamId,
    pub geometry: Conv,
    /// With nothing left to come if there is a bias.
    pub input: Pending,
    pub weight: Tensor<4>,
    pub bias: Option<Tensor<1>>,
    /// The layer's weights as the kernels read them, for passes without gradients.
    pub prepared: Derived<Prepared>,
    pub measured: Option<Measured>,
}

impl Convolution {
    pub(crate) fn run(self) -> Tensor<4> {
        self.run_with(Handover::default())
    }

    /// The output, and the input again for a shortcut around this convolution.
    ///
    /// The input's gradient is then added to the shortcut's as it is computed, which saves even the
    /// pass that [`fork`](super::fork) takes.
    pub(crate) fn fork(mut self) -> (Tensor<4>, Tensor<4>) {
        self.input = self.input.written();
        let (id, input, handover) = (self.id, self.input.tensor.clone(), Handover::default());
        let output = self.run_with(handover.clone());
        let _module = module(id.val());
        let shortcut = handover.shortcut(input, &output);
        (output, shortcut)
    }

    fn run_with(self, handover: Handover) -> Tensor<4> {
        if !is_on_cpu(&self.weight) {
            let (_module, input) = (module(self.id.val()), self.input.into_tensor());
            return gpu::convolve(self.geometry, input, self.weight, self.bias);
        }
        let prepared = (!self.is_tracked()).then_some(self.prepared);
        let value_size = self.input.value_size();
        let (call, input) = (
            Call::on(self.input.tensor).and(self.weight),
            self.input.shape,
        );
        let (call, normalized) = match self.input.norm {
            None => (call.and_maybe(self.bias), None),
            Some((normalize, [weight, bias])) => {
                let normalized = Normalized {
                    span: normalize.backward_span(input, value_size),
                    normalize,
                    stack: self.input.stack,
                };
                (call.and(weight).and(bias), Some(normalized))
            }
        };
        let _module = module(self.id.val());
        call.run(Convolve {
            handover,
            normalized,
            prepared,
            measured: self.measured,
            value_size,
            ..Convolve::new("conv", self.geometry, self.geometry.output().into())
        })
    }

    /// Whether anything will ask for a gradient through it.
    pub(crate) fn is_tracked(&self) -> bool {
        let bias = self.bias.as_ref().is_some_and(Tensor::is_tracked);
        bias || self.input.is_tracked() || self.weight.is_tracked()
    }

    fn describe_folded(&self, residual: Option<&Tensor<4>>) -> Op {
        let shapes = [self.geometry.input, self.geometry.weight()].into_iter();
        let shapes: Vec<_> = shapes.chain(residual.map(Tensor::dims)).collect();
        let size = self.input.value_size();
        let bytes = bytes(&self.geometry, size) + residual.map_or(0, |it| volume(it.dims()) * size);
        Op::new("conv_norm", shapes).forward(2 * self.geometry.macs(), bytes)
    }

    /// The output with `norm` folded in, outside any graph. The bias must be part of `norm`.
    pub(crate) fn fold(self, norm: &Norm, residual: Option<Tensor<4>>) -> Tensor<4> {
        let _module = module(self.id.val());
        let residual = residual.map(|it| stored(it, self.input.is_narrow()));
        let _span = span::op(|| self.describe_folded(residual.as_ref()));
        let is_autodiff = self.input.is_autodiff() || self.weight.is_autodiff();
        let (stack, half) = (self.input.stack.as_ref(), kept::half());
        let values = stack.map_or_else(|| Dense::of(self.input.tensor), Stack::values);
        let before = self.input.norm.as_ref().map(|(normalize, _)| normalize);
        let input = read(values.input(), stack, before, half);
        let residual = residual.map(Dense::of);
        let weight = prepare(
            &self.prepared,
            &self.geometry,
            &Dense::of(self.weight),
            half,
        );
        let output = with_type!(values.is_narrow(), |E| {
            let epilogue = norm.epilogue(residual.as_ref().map(Dense::elements::<E>));
            Dense::new(weight.forward(input, epilogue), self.geometry.output()).into_tensor()
        });
        // Burn's own layers tell training from inference by their input's device.
        if is_autodiff {
            output.autodiff()
        } else {
            output
        }
    }
}

fn volume(shape: [usize; 4]) -> usize {
    shape.iter().product()
}

/// What one product reads and writes, with activations of `value_size` bytes.
fn bytes(geometry: &Conv, value_size: usize) -> usize {
    (volume(geometry.input) + volume(geometry.output())) * value_size
        + volume(geometry.weight()) * FLOAT
}

fn prepare(
    prepared: &Derived<Prepared>,
    geometry: &Conv,
    weight: &Dense,
    half: Option<Half>,
) -> Arc<Prepared> {
    prepared.get(
        [weight].into_iter(),
        |prepared| prepared.fits(Isa::active(), geometry, half),
        || geometry.prepare(Isa::active(), weight.values(), half),
    )
}

/// `values` as a convolution multiplies them.
fn read<'a>(
    mut values: Input<'a>,
    stack: Option<&Stack>,
    before: Option<&'a Normalize>,
    half: Option<Half>,
) -> Input<'a> {
    if let Some(stack) = stack {
        values = values.pitch(stack.shape[3]);
    }
    if let Some((scale, shift, activation)) = before.map(|before| before.norm.affine()) {
        values = values.normalized(scale, shift, activation);
    }
    values.rounded(half)
}

/// `input × weight + bias` over the last axis, with `weight` as `[in, out]`.
pub fn linear<const D: usize>(
    input: Tensor<D>,
    weight: Tensor<2>,
    bias: Option<Tensor<1>>,
) -> Tensor<D> {
    linear_of_layer(input, weight, bias, None)
}

/// [`linear`], with a place for the weights as the kernels read them.
pub(crate) fn linear_of_layer<const D: usize>(
    input: Tensor<D>,
    weight: Tensor<2>,
    bias: Option<Tensor<1>>,
    prepared: Option<&Derived<Prepared>>,
) -> Tensor<D> {
    let ([ins, outs], mut shape) = (weight.dims(), input.dims());
    assert!(
        shape[D - 1] == ins,
        "a linear layer of {ins} inputs cannot take {shape:?}"
    );
    if let Some([given]) = bias.as_ref().map(Tensor::dims) {
        assert!(
            given == outs,
            "a linear layer of {outs} outputs cannot have {given} biases"
        );
    }
    if !is_on_cpu(&input) {
        return gpu::linear(input, weight, bias);
    }
    let rows = shape[..D - 1].iter().product();
    shape[D - 1] = outs;
    let is_tracked = input.is_tracked() || weight.is_tracked();
    let function = Convolve {
        prepared: prepared.filter(|_| !is_tracked).map(Derived::share),
        ..Convolve::new(
            "linear",
            Conv::new([rows, 1, 1, ins], outs, 1),
            shape.into(),
        )
    };
    Call::on(input).and(weight).and_maybe(bias).run(function)
}

/// Its operands are the input and the weight, and then the bias or the norm's weight and bias.
#[derive(Clone, Debug)]
struct Convolve {
    name: &'static str,
    geometry: Conv,
    output: Shape,
    half: Option<Half>,
    /// The bytes of a value of the input, the output and their gradients.
    value_size: usize,
    handover: Handover,
    normalized: Option<Normalized>,
    prepared: Option<Derived<Prepared>>,
    measured: Option<Measured>,
}

/// A norm that the convolution applies to its input.
#[derive(Clone, Debug)]
struct Normalized {
    normalize: Normalize,
    /// It has the values, if the input is only its token.
    stack: Option<Stack>,
    span: Backward,
}

impl Convolve {
    fn new(name: &'static str, geometry: Conv, output: Shape) -> Self {
        Self {
            name,
            geometry,
            output,
            half: kept::half(),
            value_size: FLOAT,
            handover: Handover::default(),
            normalized: None,
            prepared: None,
            measured: None,
        }
    }

    fn is_narrow(&self) -> bool {
        self.value_size < FLOAT
    }

    fn stack(&self) -> Option<&Stack> {
        self.normalized.as_ref()?.stack.as_ref()
    }

    fn with_input<R>(&self, kept: &Kept, multiply: impl FnOnce(Input) -> R) -> R {
        let stacked = self.stack().map(|stack| Kept::Whole(stack.values()));
        let values = stacked.as_ref().unwrap_or(kept).input();
        let before = self.normalized.as_ref().map(|it| &it.normalize);
        multiply(read(values, self.stack(), before, self.half))
    }

    fn output<E: Stored>(&self, input: Input, weight: &Dense, bias: Option<&Dense>) -> Dense {
        let (isa, geometry) = (Isa::active(), &self.geometry);
        let epilogue = Epilogue::<E> {
            bias: bias.map(Dense::values),
            ..Epilogue::default()
        };
        let output = match (&self.measured, &self.prepared) {
            (Some(measured), _) => {
                let (output, moments) =
                    geometry.forward_with_moments(isa, input, weight.values(), epilogue);
                measured.get_or_init(|| moments);
                output
            }
            (None, Some(prepared)) => {
                prepare(prepared, geometry, weight, self.half).forward(input, epilogue)
            }
            (None, None) => geometry.forward(isa, input, weight.values(), epilogue),
        };
        Dense::new(output, self.output.clone())
    }
}

impl Function for Convolve {
    /// With the input and the weights.
    type Saved = (Self, Kept, Dense);

    fn describe(&self, operands: &Operands) -> Op {
        let (geometry, [input, weight, third, fourth]) = (self.geometry, operands.tracked);
        let shapes = [geometry.input, geometry.weight()];
        let (op, wants_input) = match self.normalized {
            Some(_) => (Op::new(self.name, shapes), input || third || fourth),
            None => (operands.op(self.name), input),
        };
        let (flops, bytes) = (2 * geometry.macs(), bytes(&geometry, self.value_size));
        let products = usize::from(wants_input) + usize::from(weight);
        (op.forward(flops, bytes)).backward(products * flops, products * bytes)
    }

    fn forward(self, input: Dense, [weight, bias, _]: Others) -> (Dense, Self::Saved) {
        let (input, weight) = (Kept::Whole(input), weight.expect("always given"));
        let bias = bias.filter(|_| self.normalized.is_none());
        let output = self.with_input(&input, |input| {
            with_type!(self.is_narrow(), |E| self.output::<E>(
                input,
                &weight,
                bias.as_ref()
            ))
        });
        (output, (self, input, weight))
    }

    fn compact((function, input, weight): Self::Saved) -> Self::Saved {
        match function.stack() {
            Some(_) => (function, input, weight),
            None => (function, input.compact(), weight),
        }
    }

    fn backward((function, input, weight): Self::Saved, grad: Dense, wanted: [bool; 4]) -> Grads {
        with_type!(function.is_narrow(), |E| function.grads::<E>(
            (input, weight),
            grad,
            wanted
        ))
    }
}

impl Convolve {
    fn grads<E: Stored>(
        self,
        (input, weight): (Kept, Dense),
        grad: Dense,
        wanted: [bool; 4],
    ) -> Grads {
        let [wants_input, wants_weight, wants_third, wants_fourth] = wanted;
        let (isa, geometry) = (Isa::active(), &self.geometry);
        let factor = grad.input().rounded(self.half);
        let weight_grad = wants_weight.then(|| {
            let values = self.with_input(&input, |it| geometry.weight_grad(isa, it, factor));
            Dense::new(values, weight.shape())
        });
        let Some(normalized) = &self.normalized else {
            let shape = input.shape();
            // Freed first, so that its gradient can take its place.
            drop(input);
            let input_grad = wants_input.then(|| match self.handover.take() {
                Some(mut sum) => {
                    geometry.add_input_grad(isa, factor, weight.values(), sum.elements_mut::<E>());
                    sum
                }
                None => Dense::new(
                    geometry.input_grad::<E>(isa, factor, weight.values()),
                    shape,
                ),
            });
            let bias =
                wants_third.then(|| channel_sums::<E>(isa, grad.elements(), geometry.out_channels));
            return [input_grad, weight_grad, bias.map(Dense::vector), None];
        };
        if !(wants_input || wants_third || wants_fourth) {
            return [None, weight_grad, None, None];
        }
        let of_norm = geometry.input_grad::<E>(isa, factor, weight.values());
        drop(grad);
        let _span = normalized.span.enter();
        let (input_grad, grads) = match &normalized.stack {
            Some(stack) => (
                stack::token(),
                stack.add_grad(&normalized.normalize, &of_norm),
            ),
            None => (normalized.normalize).input_grad(input, Dense::new(of_norm, geometry.input)),
        };
        let [weight, bias] = [grads.weight, grads.bias].map(Dense::vector).map(Some);
        [Some(input_grad), weight_grad, weight, bias]
    }
}

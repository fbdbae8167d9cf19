//! Batch norm, with the residual add and the activation that follow it, and layer norm.

use std::sync::Arc;

use burn::module::ParamId;
use burn::tensor::Tensor;
use flashover_kernels::{Isa, LayerNorm, Moments, Norm, NormGrads, with_type};
use flashover_profile::{Backward, Op, module};

use super::function::{Call, Function, Grads, Others};
use super::kept::Kept;
use super::span::{self, Operands};
use super::{Dense, gpu, is_on_cpu};

/// The statistics of a batch.
pub(crate) fn moments(input: &Tensor<4>) -> Moments {
    let (shape, size) = (input.dims(), input.dtype().size());
    let (input, len) = (Dense::of(input.clone()), shape.iter().product::<usize>());
    let _span = span::op(|| Op::new("batch_moments", [shape]).forward(3 * len, len * size));
    with_type!(input.is_narrow(), |E| Moments::of::<E>(
        Isa::active(),
        input.elements(),
        shape[3]
    ))
}

/// Applies `normalize`, which was made from `weight` and `bias`.
pub(super) fn batch_norm(
    normalize: Normalize,
    input: Tensor<4>,
    [weight, bias]: [Tensor<1>; 2],
    residual: Option<Tensor<4>>,
) -> Tensor<4> {
    let _module = module(normalize.id.val());
    let call = Call::on(input).and(weight).and(bias);
    call.and_maybe(residual).run(normalize)
}

#[derive(Clone, Debug)]
pub(crate) struct Normalize {
    /// That of the weight, by which a profiler knows the layer.
    pub id: ParamId,
    pub norm: Arc<Norm>,
    /// Whether the norm's moments are those of its input.
    pub own_moments: bool,
}

impl Normalize {
    /// For a norm whose forward pass is part of the next operation.
    pub(super) fn backward_span(&self, shape: [usize; 4], value_size: usize) -> Backward {
        let (_module, len) = (module(self.id.val()), shape.iter().product::<usize>());
        span::op(|| Op::new("batch_norm", [shape]).backward(10 * len, 5 * len * value_size))
            .backward()
    }

    /// The gradients without a residual.
    pub(super) fn input_grad(&self, input: Kept, mut grad: Dense) -> (Dense, NormGrads) {
        let (isa, input) = (Isa::active(), input.restore());
        let grads = with_type!(input.is_narrow(), |E| {
            (self.norm).backward::<E>(isa, input.elements(), grad.elements_mut(), self.own_moments)
        });
        (grad, grads)
    }
}

impl Function for Normalize {
    /// With the input, and the output where there is a residual.
    type Saved = (Self, Kept, Option<Kept>);

    fn describe(&self, operands: &Operands) -> Op {
        let residual = usize::from(operands.values(3) > 0);
        operands.streaming("batch_norm", [3, 2 + residual], [10, 5 + 2 * residual])
    }

    fn forward(self, input: Dense, [.., residual]: Others) -> (Dense, Self::Saved) {
        let output = with_type!(input.is_narrow(), |E| {
            let residual = residual.as_ref().map(Dense::elements::<E>);
            Dense::new(
                self.norm.forward(Isa::active(), input.elements(), residual),
                input.shape(),
            )
        });
        let kept_output = residual.map(|_| Kept::Whole(output.clone()));
        (output, (self, Kept::Whole(input), kept_output))
    }

    fn compact((function, input, output): Self::Saved) -> Self::Saved {
        (function, input.compact(), output.map(Kept::compact))
    }

    fn backward((function, input, output): Self::Saved, mut grad: Dense, _: [bool; 4]) -> Grads {
        let ((input_grad, grads), residual_grad) = match output.map(Kept::restore) {
            None => (function.input_grad(input, grad), None),
            Some(output) => {
                let mut input = input.restore();
                let grads = with_type!(input.is_narrow(), |E| function
                    .norm
                    .backward_with_residual::<E>(
                        Isa::active(),
                        [input.elements_mut(), grad.elements_mut()],
                        output.elements(),
                        function.own_moments,
                    ));
                ((input, grads), Some(grad))
            }
        };
        let [weight, bias] = [grads.weight, grads.bias].map(Dense::vector).map(Some);
        [Some(input_grad), weight, bias, residual_grad]
    }
}

pub(crate) fn layer_norm<const D: usize>(
    input: Tensor<D>,
    [weight, bias]: [Tensor<1>; 2],
    epsilon: f32,
) -> Tensor<D> {
    if !is_on_cpu(&input) {
        return gpu::layer_norm(input, [weight, bias], epsilon);
    }
    Call::on(input)
        .and(weight)
        .and(bias)
        .run(NormalizeRows { epsilon })
}

#[derive(Debug)]
struct NormalizeRows {
    epsilon: f32,
}

impl Function for NormalizeRows {
    /// Epsilon, the input and the weight.
    type Saved = (f32, Kept, Dense);

    fn describe(&self, operands: &Operands) -> Op {
        operands.streaming("layer_norm", [8, 2], [14, 3])
    }

    fn forward(self, input: Dense, [weight, bias, _]: Others) -> (Dense, Self::Saved) {
        let (epsilon, [weight, bias]) = (
            self.epsilon,
            [weight, bias].map(|it| it.expect("always given")),
        );
        let norm = LayerNorm {
            weight: weight.values(),
            epsilon,
        };
        let output = norm.forward(Isa::active(), input.values(), bias.values());
        let output = Dense::new(output, input.shape());
        (output, (epsilon, Kept::Whole(input), weight))
    }

    fn compact((epsilon, input, weight): Self::Saved) -> Self::Saved {
        (epsilon, input.compact(), weight)
    }

    fn backward((epsilon, input, weight): Self::Saved, mut grad: Dense, _: [bool; 4]) -> Grads {
        let norm = LayerNorm {
            weight: weight.values(),
            epsilon,
        };
        let grads = norm.backward(Isa::active(), input.restore().values(), grad.values_mut());
        let [weight, bias] = [grads.weight, grads.bias].map(Dense::vector).map(Some);
        [Some(grad), weight, bias, None]
    }
}

//! A 1×1 convolution to many more channels and its batch norm, as one operation while training.

use std::sync::Arc;

use burn::tensor::Tensor;
use flashover_kernels::{Activation, Conv, Isa, Moments, Widening, channel_sums, with_type};
use flashover_profile::{Op, module};

use super::conv::Convolution;
use super::dense::Stored;
use super::fork::Handover;
use super::function::{Call, Function, Grads, Others};
use super::kept::{self, Kept};
use super::narrow::{is_narrow, stored};
use super::norm::Normalize;
use super::span::{self, Operands};
use super::{Dense, is_on_cpu};
use crate::parallel::shares_statistics;

impl Convolution {
    /// Whether [`widen`](Self::widen) serves it, and is faster than a norm of its output.
    pub(crate) fn widens(&self) -> bool {
        // Whether it pays depends on the batch, and replicas that share statistics need one graph.
        let pays = Widening::pays(&self.geometry) && !shares_statistics();
        pays && self.bias.is_none() && is_on_cpu(&self.weight)
    }

    /// The output after the norm that `begin` makes of its moments, whose activation is known by
    /// its output. With `forks`, also the input again, as from [`fork`](Self::fork).
    pub(crate) fn widen(
        self,
        begin: impl FnOnce(&Moments) -> (Normalize, [Tensor<1>; 2]),
        residual: Option<Tensor<4>>,
        forks: bool,
    ) -> (Tensor<4>, Option<Tensor<4>>) {
        let (geometry, input) = (self.geometry, self.input.into_stored());
        let _module = module(self.id.val());
        let residual = residual.map(|it| stored(it, is_narrow(&input)));
        let (widening, moments) = {
            let (len, size) = (input.shape().num_elements(), input.dtype().size());
            let [input, weight] = [&input, &self.weight].map(|it| Dense::of(it.clone()));
            let flops = 2 * len * geometry.input[3];
            let op = || Op::new("batch_moments", [geometry.input]).forward(flops, 2 * len * size);
            let _span = span::op(op);
            with_type!(input.is_narrow(), |E| {
                let operands = (input.elements::<E>(), weight.values());
                Widening::measure(Isa::active(), geometry, operands, kept::half())
            })
        };
        let ((normalize, parameters), handover) = (begin(&moments), Handover::default());
        let function = Widen {
            geometry,
            widening: Arc::new(widening),
            normalize,
            handover: handover.clone(),
        };
        // A function takes four tensors at most.
        let parameters = Tensor::cat(parameters.into(), 0);
        let call = Call::on(input.clone()).and(self.weight).and(parameters);
        let output = call.and_maybe(residual).run(function);
        let shortcut = forks.then(|| handover.shortcut(input, &output));
        (output, shortcut)
    }
}

/// Its operands are the input, the weight, the norm's weight and bias in one, and the residual.
#[derive(Clone, Debug)]
struct Widen {
    geometry: Conv,
    widening: Arc<Widening>,
    normalize: Normalize,
    handover: Handover,
}

impl Function for Widen {
    /// With the input, and the output where there is an activation.
    type Saved = (Self, Kept, Option<Kept>);

    fn describe(&self, operands: &Operands) -> Op {
        let output: usize = self.geometry.output().iter().product();
        let (flops, bytes) = (
            2 * self.geometry.macs(),
            (operands.all_values() + output) * operands.value_size,
        );
        let products = 1 + usize::from(operands.tracked[0]);
        (operands.op("conv_norm"))
            .forward(flops, bytes)
            .backward(products * flops, products * bytes)
    }

    fn forward(self, input: Dense, [.., residual]: Others) -> (Dense, Self::Saved) {
        let norm = &self.normalize.norm;
        let output = with_type!(input.is_narrow(), |E| {
            let residual = residual.as_ref().map(Dense::elements::<E>);
            let output = (self.widening).forward(Isa::active(), input.input(), norm, residual);
            Dense::new(output, self.geometry.output())
        });
        let is_activated = norm.affine().2 != Activation::Identity;
        let kept_output = is_activated.then(|| Kept::Whole(output.clone()));
        (output, (self, Kept::Whole(input), kept_output))
    }

    fn compact((function, input, output): Self::Saved) -> Self::Saved {
        (function, input.compact(), output.map(Kept::compact))
    }

    fn backward((function, input, output): Self::Saved, grad: Dense, wanted: [bool; 4]) -> Grads {
        with_type!(grad.is_narrow(), |E| function.grads::<E>(
            (input, output),
            grad,
            wanted
        ))
    }
}

impl Widen {
    fn grads<E: Stored>(
        self,
        (input, output): (Kept, Option<Kept>),
        mut grad: Dense,
        wanted: [bool; 4],
    ) -> Grads {
        let (isa, geometry, norm) = (Isa::active(), self.geometry, &self.normalize.norm);
        let sums = match output.map(Kept::restore) {
            Some(output) => norm.undo_activation::<E>(isa, output.elements(), grad.elements_mut()),
            None => channel_sums::<E>(isa, grad.elements(), geometry.out_channels),
        };
        let other = self.handover.take();
        let input_grad = wanted[0].then(|| other.as_ref().map(Dense::elements::<E>));
        let upstream = (grad.elements(), sums);
        let grads = self
            .widening
            .backward(isa, input.input(), norm, upstream, input_grad);
        [
            grads.input.map(|values| Dense::new(values, geometry.input)),
            Some(Dense::new(grads.weight, geometry.weight())),
            Some(Dense::vector([grads.norm.weight, grads.norm.bias].concat())),
            wanted[3].then_some(grad),
        ]
    }
}

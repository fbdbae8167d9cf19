//! Max and average pooling.

use std::sync::Arc;

use burn::tensor::Tensor;
use flashover_kernels::{Debt, Isa, Pool, Sliding, with_type};
use flashover_profile::Op;

use super::function::{Call, Function, Grads, Others, only};
use super::kept::Kept;
use super::norm::Normalize;
use super::span::Operands;
use super::{Dense, Pending, gpu, is_on_cpu};

/// What a pool makes of each window.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reduction {
    Max,
    Average,
}

impl Reduction {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Max => "max_pool",
            Self::Average => "average_pool",
        }
    }
}

/// Where a pool's windows lie.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Windows {
    Sliding([Sliding; 2]),
    /// As many as give this height and width.
    Adaptive([usize; 2]),
}

pub(crate) fn pool(input: Pending, layout: Windows, reduction: Reduction) -> Tensor<4> {
    let windows = match layout {
        Windows::Sliding(axes) => Pool::sliding(input.shape, axes),
        Windows::Adaptive(size) => Pool::adaptive(input.shape, size),
    };
    let fits = !windows.output()[1..3].contains(&0);
    assert!(fits, "a pool's window does not fit into {:?}", input.shape);
    if !is_on_cpu(&input.tensor) {
        return match layout {
            Windows::Sliding(axes) => gpu::sliding_pool(input.into_tensor(), axes, reduction),
            Windows::Adaptive(size) => gpu::adaptive_pool(input.into_tensor(), size, reduction),
        };
    }
    match (input, reduction) {
        (
            Pending {
                tensor,
                norm: Some((normalize, [weight, bias])),
                stack: None,
                ..
            },
            Reduction::Max,
        ) if normalize.norm.keeps_order() => {
            let call = Call::on(tensor).and(weight).and(bias);
            call.run(NormalizeLargest(windows, normalize))
        }
        (input, _) => {
            let is_tracked = input.is_tracked();
            Call::on(input.into_stored()).run(Reduce {
                windows,
                reduction,
                is_tracked,
            })
        }
    }
}

#[derive(Debug)]
struct Reduce {
    windows: Pool,
    reduction: Reduction,
    is_tracked: bool,
}

impl Function for Reduce {
    /// For a max pool, with the places of the largest values.
    type Saved = (Pool, Option<Arc<Vec<u32>>>);

    fn describe(&self, operands: &Operands) -> Op {
        let (input, output) = (
            operands.values(0),
            self.windows.output().iter().product::<usize>(),
        );
        let bytes = (input + output) * operands.value_size;
        operands
            .op(self.reduction.name())
            .forward(input, bytes)
            .backward(output, bytes)
    }

    fn forward(self, input: Dense, _: Others) -> (Dense, Self::Saved) {
        let windows = self.windows;
        let (output, places) = with_type!(input.is_narrow(), |E| {
            let (isa, input) = (Isa::active(), input.elements::<E>());
            let (output, places) = match self.reduction {
                Reduction::Average => (windows.average(isa, input), None),
                Reduction::Max if !self.is_tracked => (windows.max_values(isa, input), None),
                Reduction::Max => {
                    let (output, places) = windows.max(isa, input);
                    (output, Some(Arc::new(places)))
                }
            };
            (Dense::new(output, windows.output()), places)
        });
        (output, (windows, places))
    }

    fn backward(saved: Self::Saved, grad: Dense, _: [bool; 4]) -> Grads {
        let (windows, places) = saved;
        with_type!(grad.is_narrow(), |E| {
            let input_grad = match places {
                Some(places) => windows.max_backward::<E>(Isa::active(), grad.elements(), &places),
                None => windows.average_backward(Isa::active(), grad.elements()),
            };
            only(Dense::new(input_grad, windows.input()))
        })
    }
}

/// A norm and then a max pool, done the other way round, so that the norm has less to do.
#[derive(Clone, Debug)]
struct NormalizeLargest(Pool, Normalize);

impl Function for NormalizeLargest {
    /// With the input, its largest values and their places.
    type Saved = (Self, [Kept; 2], Arc<Vec<u32>>);

    fn describe(&self, operands: &Operands) -> Op {
        let (input, output) = (
            operands.values(0),
            self.0.output().iter().product::<usize>(),
        );
        let bytes = (input + output) * operands.value_size;
        (operands.op("norm_max_pool"))
            .forward(input + 3 * output, bytes)
            .backward(3 * input + 10 * output, 2 * bytes)
    }

    fn forward(self, input: Dense, _: Others) -> (Dense, Self::Saved) {
        let (isa, shape) = (Isa::active(), self.0.output());
        with_type!(input.is_narrow(), |E| {
            let (largest, places) = self.0.max::<E>(isa, input.elements());
            let output = Dense::new(self.1.norm.forward(isa, &largest, None), shape);
            let kept = [input, Dense::new(largest, shape)].map(Kept::Whole);
            (output, (self, kept, Arc::new(places)))
        })
    }

    fn compact((function, kept, places): Self::Saved) -> Self::Saved {
        (function, kept.map(Kept::compact), places)
    }

    fn backward(saved: Self::Saved, mut grad: Dense, _: [bool; 4]) -> Grads {
        let (Self(windows, normalize), [input, largest], places) = saved;
        let (isa, shape @ [images, height, width, channels]) = (Isa::active(), windows.input());
        let norm = &normalize.norm;
        with_type!(grad.is_narrow(), |E| {
            let grad = grad.elements_mut::<E>();
            let grads = norm.backward(isa, largest.restore().elements(), grad, false);
            let mut input_grad = windows.max_backward(isa, grad, &places);
            if normalize.own_moments {
                let mut debt = Debt::new(channels);
                debt.add(norm, &grads, images * height * width);
                debt.settle::<E, E>(
                    isa,
                    input.restore().elements(),
                    0..channels,
                    &mut input_grad,
                );
            }
            let [weight, bias] = [grads.weight, grads.bias].map(Dense::vector).map(Some);
            [Some(Dense::new(input_grad, shape)), weight, bias, None]
        })
    }
}

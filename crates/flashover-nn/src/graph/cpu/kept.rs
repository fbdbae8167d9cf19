//! An activation as it waits for the backward pass: in 16 bits under a mixed precision.

use std::sync::{Arc, OnceLock};

use burn::tensor::Shape;
use flashover_kernels::{Half, Input, Isa};
use flashover_profile::{Op, op};

use super::Dense;

#[derive(Clone)]
pub(in crate::graph) enum Kept {
    Whole(Dense),
    Packed(Arc<Packed>),
}

pub(in crate::graph) struct Packed {
    half: Half,
    bits: Vec<u16>,
    shape: Shape,
    unpacked: OnceLock<Dense>,
}

impl Kept {
    pub(super) fn new(tensor: &Dense, half: Option<Half>) -> Self {
        let Some(half) = half.filter(|_| !tensor.is_bf16()) else {
            return Self::Whole(tensor.clone());
        };
        let bytes = 6 * tensor.values().len();
        let _span = op(|| Op::new("pack", [tensor.shape()]).forward(0, bytes));
        Self::Packed(Arc::new(Packed {
            half,
            bits: half.pack(Isa::active(), tensor.values()),
            shape: tensor.shape(),
            unpacked: OnceLock::new(),
        }))
    }

    /// For a convolution, which reads either form in place.
    pub(super) fn input(&self) -> Input<'_> {
        match self {
            Self::Whole(tensor) => tensor.input(),
            Self::Packed(packed) => Input::packed(packed.half, &packed.bits),
        }
    }

    /// In the type that it had.
    pub(super) fn restore(self) -> Dense {
        match self {
            Self::Whole(tensor) => tensor,
            Self::Packed(packed) => packed.unpack(),
        }
    }

    /// The same for a buffer that many steps read, which is unpacked once for all of them.
    pub(super) fn restore_shared(&self) -> &Dense {
        match self {
            Self::Whole(tensor) => tensor,
            Self::Packed(packed) => packed.unpacked.get_or_init(|| packed.unpack()),
        }
    }
}

impl Packed {
    fn unpack(&self) -> Dense {
        let values = self.half.unpack(Isa::active(), &self.bits);
        Dense::new(values, self.shape.clone())
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, Tensor};

    use super::*;
    use crate::graph::{Value, eager};
    use crate::layers::*;
    use crate::precision::Precision;

    #[test]
    fn under_mixed_precision_no_operation_keeps_an_activation_whole() {
        let device = Device::flex().autodiff();
        let conv = Conv2d::new(6, 6).bias(false).init(&device);
        let norm = BatchNorm2d::new(6).init(&device);
        let factors = Tensor::<1>::ones([6], &device).require_grad();
        let operations: [&dyn Fn(Value) -> Value; 11] = [
            &|x| x.apply(&conv),
            &|x| x.apply(&norm),
            &|x| x.apply(&norm).relu().apply(&conv),
            &|x| x.apply(&norm).relu().apply(&MaxPool2d::new(2)),
            &|x| x.apply(&ConvTranspose2d::new(6, 3).init(&device)),
            &|x| x.apply(&Linear::new(6, 3).init(&device)),
            &|x| x.apply(&LayerNorm::new(6).init(&device)),
            &|x| x.apply(&GroupNorm::new(2, 6).init(&device)),
            &|x| x.gelu(),
            &|x| &x * x.lift(factors.clone()),
            &|x| x.apply(&Attention::new(1)),
        ];
        for (index, operation) in operations.iter().enumerate() {
            for &precision in Precision::ALL {
                let _entered = precision.enter();
                let input = Tensor::<4>::ones([2, 4, 4, 6], &device).require_grad() * 2.0;
                let values = Dense::of(input.clone());
                let _graph: Tensor<4> = eager(operation(Value::input(input)));
                assert_eq!(values.is_unique(), precision != Precision::F32, "{index}");
            }
        }
    }
}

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

//! The activations that operations keep for the backward pass.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use burn::tensor::Shape;
use flashover_kernels::{Half, Input, Isa};
use flashover_profile::Op;

use super::Dense;
use super::dense::Identity;
use super::span;
use crate::precision::Precision;

/// The 16-bit format of the current precision, if that is a mixed one.
pub(super) fn half() -> Option<Half> {
    match Precision::current() {
        Precision::F32 => None,
        Precision::Bf16Mixed => Some(Half::Bf16),
        Precision::F16Mixed => Some(Half::F16),
    }
}

/// A tensor as it waits for the backward pass.
#[derive(Clone, Debug)]
pub(super) enum Kept {
    Whole(Dense),
    Packed(Arc<Packed>, Shape),
}

#[derive(Debug)]
pub(super) struct Packed {
    half: Half,
    bits: Vec<u16>,
}

thread_local! {
    /// The packed copies of the tensors that are still alive, so that several operations which
    /// keep one tensor share one copy.
    static COPIES: RefCell<Vec<(Identity, Weak<Packed>)>> = const { RefCell::new(Vec::new()) };
}

impl Kept {
    /// In 16 bits, if the current precision is a mixed one.
    pub(super) fn compact(self) -> Self {
        match (self, half()) {
            (Self::Whole(tensor), Some(half)) if !tensor.is_narrow() => {
                Self::Packed(packed(&tensor, half), tensor.shape())
            }
            (kept, _) => kept,
        }
    }

    pub(super) fn shape(&self) -> Shape {
        match self {
            Self::Whole(tensor) => tensor.shape(),
            Self::Packed(_, shape) => shape.clone(),
        }
    }

    /// For a convolution, which reads either form in place.
    pub(super) fn input(&self) -> Input<'_> {
        match self {
            Self::Whole(tensor) => tensor.input(),
            Self::Packed(packed, _) => Input::packed(packed.half, &packed.bits),
        }
    }

    /// In the type that it had.
    pub(super) fn restore(self) -> Dense {
        match self {
            Self::Whole(tensor) => tensor,
            Self::Packed(packed, shape) => {
                Dense::new(packed.half.unpack(Isa::active(), &packed.bits), shape)
            }
        }
    }
}

fn packed(tensor: &Dense, half: Half) -> Arc<Packed> {
    let known = COPIES.with_borrow_mut(|copies| {
        copies.retain(|(source, copy)| source.is_alive() && copy.strong_count() > 0);
        let of_tensor = copies.iter().filter(|(source, _)| source.is_of(tensor));
        let mut copies = of_tensor.filter_map(|(_, copy)| copy.upgrade());
        copies.find(|copy| copy.half == half)
    });
    known.unwrap_or_else(|| {
        let bytes = 6 * tensor.values().len();
        let _span = span::op(|| Op::new("pack", [tensor.shape()]).forward(0, bytes));
        let bits = half.pack(Isa::active(), tensor.values());
        let copy = Arc::new(Packed { half, bits });
        COPIES.with_borrow_mut(|copies| copies.push((tensor.identity(), Arc::downgrade(&copy))));
        copy
    })
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, Tensor};

    use super::*;
    use crate::layers::{BatchNorm2d, Conv2d, LayerNorm, Linear, MaxPool2d};
    use crate::ops::Activation::{Gelu, Relu};
    use crate::ops::{Attention, Scores, activate, gate};

    fn bits_of(tensor: &Dense) -> Arc<Packed> {
        match Kept::Whole(tensor.clone()).compact() {
            Kept::Packed(packed, _) => packed,
            Kept::Whole(_) => panic!("it is kept whole"),
        }
    }

    #[test]
    fn a_tensor_is_packed_once_until_it_or_the_precision_changes() {
        let _mixed = Precision::Bf16Mixed.enter();
        let mut tensor = Dense::vector(vec![1.0, 2.0]);
        let first = bits_of(&tensor);
        assert!(Arc::ptr_eq(&first, &bits_of(&tensor)));
        tensor.values_mut()[0] = -2.0;
        let changed = bits_of(&tensor);
        assert_eq!(changed.bits, [0xc000, 0x4000]);
        let _other = Precision::F16Mixed.enter();
        assert_eq!(bits_of(&tensor).half, Half::F16);
    }

    #[test]
    fn under_mixed_precision_no_operation_keeps_an_activation_whole() {
        let device = Device::flex().autodiff();
        let conv = Conv2d::new(6, 6).bias(false).init(&device);
        let norm = BatchNorm2d::new(6).init(&device);
        let factors = Tensor::ones([2, 6], &device).require_grad();
        let operations: [&dyn Fn(Tensor<4>) -> Tensor<4>; 9] = [
            &|x| conv.forward(x),
            &|x| norm.forward(x),
            &|x| conv.forward_pending(norm.defer(x, Relu)),
            &|x| MaxPool2d::new(2).forward_pending(norm.defer(x, Relu)),
            &|x| Linear::new(6, 3).init(&device).forward(x),
            &|x| LayerNorm::new(6).init(&device).forward(x),
            &|x| activate(x, Gelu),
            &|x| gate(x, factors.clone(), None),
            &|x| Attention::Global.forward(x, 1, Scores::Dot(1.0), None),
        ];
        for (index, operation) in operations.iter().enumerate() {
            for precision in [Precision::F32, Precision::Bf16Mixed, Precision::F16Mixed] {
                let _entered = precision.enter();
                let input = Tensor::ones([2, 4, 4, 6], &device).require_grad() * 2.0;
                let identity = Dense::of(input.clone()).identity();
                let _graph = operation(input);
                assert_eq!(identity.is_alive(), precision == Precision::F32, "{index}");
            }
        }
    }
}

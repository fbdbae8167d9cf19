//! The number formats that Flashover's layers compute in.

use std::cell::Cell;
use std::marker::PhantomData;

use burn::tensor::{Device, FloatDType};
use flashover_cuda::node::Type;

use crate::device::cuda;

/// How precisely convolutions and linear layers multiply, and what they keep for the backward pass.
///
/// Weights, their gradients and the tensors that layers return are always `f32`, as are sums, the
/// statistics of norms and the loss. So a model needs no casts, and can mix our layers with Burn's.
///
/// ```
/// use flashover_nn::precision::Precision;
///
/// let _mixed = Precision::Bf16Mixed.enter();
/// {
///     let _exact = Precision::F32.enter();
///     assert_eq!(Precision::current(), Precision::F32);
/// }
/// assert_eq!(Precision::current(), Precision::Bf16Mixed);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// `f32` throughout.
    #[default]
    F32,
    /// Products and kept activations in `bf16`, which has the range of `f32`.
    Bf16Mixed,
    /// Products and kept activations in `f16`, whose narrow range needs a loss scale.
    F16Mixed,
}

thread_local! {
    static CURRENT: Cell<Precision> = const { Cell::new(Precision::F32) };
}

impl Precision {
    /// Each of them.
    pub const ALL: &[Self] = &[Self::F32, Self::Bf16Mixed, Self::F16Mixed];

    /// That of this thread's forward passes. A backward pass follows its forward pass.
    pub fn current() -> Self {
        CURRENT.get()
    }

    /// Makes it this thread's until the result is dropped.
    pub fn enter(self) -> Entered {
        Entered {
            outer: CURRENT.replace(self),
            stays_on_thread: PhantomData,
        }
    }

    /// Whether `device` can compute in it. The CPU always can.
    pub fn is_supported_by(self, device: &Device) -> bool {
        device.supports_dtype(self.dtype()) && cuda::current().is_none_or(|it| it.supports(self))
    }

    /// The type of a product's operands.
    pub(crate) fn dtype(self) -> FloatDType {
        match self {
            Self::F32 => FloatDType::F32,
            Self::Bf16Mixed => FloatDType::BF16,
            Self::F16Mixed => FloatDType::F16,
        }
    }

    /// Likewise on one of NVIDIA's cards.
    pub(crate) fn on_card(self) -> Type {
        match self {
            Self::F32 => Type::F32,
            Self::Bf16Mixed => Type::BF16,
            Self::F16Mixed => Type::F16,
        }
    }

    /// Lightning's name for it: `32`, `bf16-mixed` or `16-mixed`.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "32",
            Self::Bf16Mixed => "bf16-mixed",
            Self::F16Mixed => "16-mixed",
        }
    }
}

/// Restores the earlier [`Precision`] when it is dropped.
#[derive(Debug)]
#[must_use = "the precision lasts only as long as this value"]
pub struct Entered {
    outer: Precision,
    stays_on_thread: PhantomData<*const ()>,
}

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.set(self.outer);
    }
}

//! A tensor's values in a row, on the device that the tensor is on.

use std::borrow::Cow;

use burn::tensor::{DType, Device, FloatDType, Shape, Tensor, TensorData};
use flashover_kernels::{Isa, optim as kernels};

use crate::device::is_gpu;

/// `f32`s in the order that they have in memory.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one for each parameter")]
pub enum Floats {
    /// For the CPU's kernels. It has taken over the tensor's own memory.
    Host(TensorData),
    /// For Burn's operations.
    Gpu(Tensor<1>),
}

/// Borrowed [`Floats`].
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "it is only ever an argument")]
pub enum View<'a> {
    Host(&'a [f32]),
    Gpu(Tensor<1>),
}

impl<'a> View<'a> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Host(values) => values.len(),
            Self::Gpu(tensor) => tensor.dims()[0],
        }
    }

    /// The values, for which a GPU must finish its work.
    pub(crate) fn read(self) -> Cow<'a, [f32]> {
        match self {
            Self::Host(values) => values.into(),
            Self::Gpu(tensor) => tensor.into_data().iter().collect(),
        }
    }

    pub(crate) fn on(self, device: &Device) -> Tensor<1> {
        match self {
            Self::Host(values) => Tensor::from_data(values, device),
            Self::Gpu(tensor) => tensor,
        }
    }

    pub(crate) fn into_owned(self) -> Floats {
        match self {
            Self::Host(values) => values.to_vec().into(),
            Self::Gpu(tensor) => Floats::Gpu(tensor),
        }
    }
}

impl From<Vec<f32>> for Floats {
    fn from(values: Vec<f32>) -> Self {
        let shape = [values.len()];
        Self::Host(TensorData::new(values, shape))
    }
}

impl Floats {
    pub(crate) fn new<const D: usize>(tensor: Tensor<D>) -> Self {
        let tensor = tensor.without_autodiff();
        match is_gpu(&tensor.device()) {
            true => Self::Gpu(tensor.cast(FloatDType::F32).reshape([-1])),
            false => Self::Host(tensor.into_data().convert::<f32>()),
        }
    }

    /// A leaf on `device`, in its graph if it has autodiff.
    pub(super) fn into_tensor<const D: usize>(
        self,
        shape: Shape,
        device: &Device,
        dtype: DType,
    ) -> Tensor<D> {
        match self {
            Self::Host(data) => {
                let data = TensorData::from_bytes(data.into_parts().0, shape, DType::F32);
                Tensor::from_data(data, (device, dtype))
            }
            Self::Gpu(tensor) => {
                let tensor = tensor.reshape(shape).cast(dtype);
                match device.is_autodiff() {
                    true => tensor.autodiff(),
                    false => tensor,
                }
            }
        }
    }

    pub(crate) fn view(&self) -> View<'_> {
        match self {
            Self::Host(data) => View::Host(data.as_slice().expect("it holds f32")),
            Self::Gpu(tensor) => View::Gpu(tensor.clone()),
        }
    }

    /// The GPU that they are on, if any.
    pub(crate) fn gpu(&self) -> Option<Device> {
        match self {
            Self::Gpu(values) => Some(values.device()),
            Self::Host(_) => None,
        }
    }

    pub(crate) fn zeros_like(&self) -> Self {
        match self {
            Self::Host(data) => vec![0.0; data.num_elements()].into(),
            Self::Gpu(tensor) => Self::Gpu(tensor.zeros_like()),
        }
    }

    /// The values on the host, where they are brought first if need be.
    pub(crate) fn host_mut(&mut self) -> &mut [f32] {
        match self {
            Self::Host(data) => data.as_mut_slice().expect("it holds f32"),
            Self::Gpu(tensor) => {
                *self = Self::Host(tensor.to_data());
                self.host_mut()
            }
        }
    }

    pub(crate) fn add(&mut self, other: View) {
        match self {
            Self::Gpu(sum) => *sum = sum.clone() + other.on(&sum.device()),
            _ => kernels::add_scaled(Isa::active(), self.host_mut(), 1.0, &other.read()),
        }
    }

    /// Moves the `share` of the way to `target`.
    pub(crate) fn move_towards(&mut self, target: View, share: f32) {
        match self {
            Self::Gpu(from) => {
                *from = (target.on(&from.device()) - from.clone()) * share + from.clone();
            }
            _ => kernels::move_towards(Isa::active(), self.host_mut(), share, &target.read()),
        }
    }

    pub(crate) fn scale(&mut self, factor: f32) {
        match self {
            Self::Gpu(values) => *values = values.clone() * factor,
            _ => kernels::map_in_place(Isa::active(), self.host_mut(), move |it| it * factor),
        }
    }

    /// Brings each value to within `bound` of 0.
    pub(crate) fn clamp(&mut self, bound: f32) {
        let clamp = move |value: f32| value.clamp(-bound, bound);
        match self {
            Self::Gpu(values) => *values = values.clone().clamp(-bound, bound),
            _ => kernels::map_in_place(Isa::active(), self.host_mut(), clamp),
        }
    }
}

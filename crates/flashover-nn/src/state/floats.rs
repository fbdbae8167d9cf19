//! A tensor's values in a row, on the device that the tensor is on.

use std::borrow::Cow;

use burn::tensor::{DType, Device, FloatDType, Shape, Tensor, TensorData};
use flashover_cuda::{Array, Card, Mix};
use flashover_kernels::{Isa, optim as kernels};

use crate::device::cuda::{self, OrFault};
use crate::device::is_gpu;

/// `f32`s in the order that they have in memory.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one for each parameter")]
pub enum Floats {
    /// For the CPU's kernels. It has taken over the tensor's own memory.
    Host(TensorData),
    /// For Burn's operations.
    Gpu(Tensor<1>),
    /// On one of NVIDIA's cards.
    Card(Array),
}

/// Borrowed [`Floats`].
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "it is only ever an argument")]
pub enum View<'a> {
    Host(&'a [f32]),
    Gpu(Tensor<1>),
    Card(Array),
}

impl<'a> View<'a> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Host(values) => values.len(),
            Self::Gpu(tensor) => tensor.dims()[0],
            Self::Card(array) => array.count(),
        }
    }

    /// The values, for which a GPU must finish its work.
    pub(crate) fn read(self) -> Cow<'a, [f32]> {
        match self {
            Self::Host(values) => values.into(),
            Self::Gpu(tensor) => tensor.into_data().iter().collect(),
            Self::Card(array) => array.read().or_fault().into(),
        }
    }

    pub(crate) fn on(self, device: &Device) -> Tensor<1> {
        match self {
            Self::Gpu(tensor) => tensor,
            _ => Tensor::from_data(&*self.read(), device),
        }
    }

    pub(crate) fn on_card(self, card: &Card) -> Array {
        match self {
            Self::Card(array) if array.card() == card => array,
            _ => card.upload(bytemuck::cast_slice(&self.read())).or_fault(),
        }
    }

    pub(crate) fn into_owned(self) -> Floats {
        match self {
            Self::Host(values) => values.to_vec().into(),
            Self::Gpu(tensor) => Floats::Gpu(tensor),
            Self::Card(array) => Floats::Card(array),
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
        if let Some(array) = cuda::resident(&tensor) {
            return Self::Card(array);
        }
        match is_gpu(&tensor.device()) {
            true => Self::Gpu(tensor.cast(FloatDType::F32).reshape([-1])),
            false => Self::Host(tensor.into_data().convert::<f32>()),
        }
    }

    /// A leaf on `device`, in its graph if it has autodiff.
    pub(crate) fn into_tensor<const D: usize>(
        self,
        shape: Shape,
        device: &Device,
        dtype: DType,
    ) -> Tensor<D> {
        let tensor = match self {
            Self::Host(data) => {
                let data = TensorData::from_bytes(data.into_parts().0, shape, DType::F32);
                return Tensor::from_data(data, (device, dtype));
            }
            Self::Gpu(tensor) => tensor.reshape(shape),
            Self::Card(array) => cuda::to_tensor(array, shape),
        };
        match device.is_autodiff() {
            true => tensor.cast(dtype).autodiff(),
            false => tensor.cast(dtype),
        }
    }

    pub(crate) fn view(&self) -> View<'_> {
        match self {
            Self::Host(data) => View::Host(data.as_slice().expect("it holds f32")),
            Self::Gpu(tensor) => View::Gpu(tensor.clone()),
            Self::Card(array) => View::Card(array.clone()),
        }
    }

    /// The one of Burn's GPUs that they are on, if any.
    pub(crate) fn gpu(&self) -> Option<Device> {
        match self {
            Self::Gpu(values) => Some(values.device()),
            Self::Host(_) | Self::Card(_) => None,
        }
    }

    /// The one of NVIDIA's cards that they are on, if any.
    pub(crate) fn card(&self) -> Option<Card> {
        match self {
            Self::Card(array) => Some(array.card().clone()),
            Self::Host(_) | Self::Gpu(_) => None,
        }
    }

    pub(crate) fn zeros_like(&self) -> Self {
        match self {
            Self::Gpu(tensor) => Self::Gpu(tensor.zeros_like()),
            _ => vec![0.0; self.view().len()].into(),
        }
    }

    /// The values on the host, where they are brought first if need be.
    pub(crate) fn host_mut(&mut self) -> &mut [f32] {
        match self {
            Self::Host(data) => data.as_mut_slice().expect("it holds f32"),
            _ => {
                *self = self.view().read().into_owned().into();
                self.host_mut()
            }
        }
    }

    /// [`mix`](Self::mix) on `card`.
    fn mix_on(&mut self, card: &Card, [a, b]: [f32; 2], other: View) {
        let (own, other) = (self.view().on_card(card), other.on_card(card));
        let mixed = card.mix(&[Mix::scaled(a, &own).plus(b, &other)]);
        *self = Self::Card(mixed.or_fault().remove(0));
    }

    /// Becomes `a` times itself plus `b` times `other`.
    pub(crate) fn mix(&mut self, [a, b]: [f32; 2], other: View) {
        let card = match &other {
            View::Card(array) => Some(array.card().clone()),
            _ => self.card(),
        };
        if let Some(card) = card {
            return self.mix_on(&card, [a, b], other);
        }
        match self {
            Self::Gpu(own) => *own = own.clone() * a + other.on(&own.device()) * b,
            _ => {
                if a != 1.0 {
                    self.scale(a);
                }
                kernels::add_scaled(Isa::active(), self.host_mut(), b, &other.read());
            }
        }
    }

    pub(crate) fn add(&mut self, other: View) {
        self.mix([1.0, 1.0], other);
    }

    /// Moves the `share` of the way to `target`. It rounds as `lerp` does, and `mix` would not.
    pub(crate) fn move_towards(&mut self, target: View, share: f32) {
        if let View::Card(array) = &target {
            return self.mix_on(&array.card().clone(), [1.0 - share, share], target);
        }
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

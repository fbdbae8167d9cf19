//! Between Burn's tensors and the kernels' slices, without a copy.

use std::sync::{Arc, Weak};

use burn::backend::flex::FlexTensor;
use burn::backend::{Flex, TensorMetadata};
use burn::tensor::{Bytes, DType, Element, Shape, Tensor, TensorData};
use bytemuck::Pod;
use flashover_kernels::{Input, with_type};

/// A tensor of contiguous `f32`s, or [of bf16](super::narrow), that no graph tracks. Clones share the values.
#[derive(Clone, Debug)]
pub(crate) struct Dense(FlexTensor);

/// A type that both Burn and the kernels store: `f32` or bf16.
pub(crate) trait Stored: Element + Pod + flashover_kernels::Element {}

impl<E: Element + Pod + flashover_kernels::Element> Stored for E {}

/// Stands for a tensor's values without keeping them, until they are changed or freed.
///
/// Flex changes values only through `Arc::make_mut`, which leaves weak references behind.
#[derive(Debug)]
pub(super) struct Identity(Weak<Bytes>);

impl Identity {
    pub(super) fn is_of(&self, tensor: &Dense) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&tensor.0.data_arc())
    }

    pub(super) fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

/// Whether the CPU's kernels serve `tensor`.
pub(crate) fn is_on_cpu<const D: usize>(tensor: &Tensor<D>) -> bool {
    !crate::device::is_gpu(&tensor.device())
}

impl Dense {
    pub(crate) fn new<E: Element>(values: Vec<E>, shape: impl Into<Shape>) -> Self {
        Self(FlexTensor::from_data(TensorData::new(values, shape)))
    }

    pub(crate) fn vector(values: Vec<f32>) -> Self {
        let shape = [values.len()];
        Self::new(values, shape)
    }

    pub(crate) fn of<const D: usize>(tensor: Tensor<D>) -> Self {
        let primitive = tensor.without_autodiff().try_into_primitive::<Flex>();
        Self::from_primitive(primitive.expect("Flashover's layers run on the CPU device"))
    }

    pub(super) fn from_primitive(tensor: FlexTensor) -> Self {
        Self(tensor.to_contiguous())
    }

    pub(super) fn into_primitive(self) -> FlexTensor {
        self.0
    }

    pub(crate) fn into_tensor<const D: usize>(self) -> Tensor<D> {
        Tensor::from_primitive::<Flex>(self.0)
    }

    pub(super) fn identity(&self) -> Identity {
        Identity(Arc::downgrade(&self.0.data_arc()))
    }

    pub(crate) fn shape(&self) -> Shape {
        self.0.shape()
    }

    pub(crate) fn is_narrow(&self) -> bool {
        self.0.dtype() == DType::BF16
    }

    pub(crate) fn values(&self) -> &[f32] {
        self.elements()
    }

    /// Copies the values first if a clone shares them.
    pub(crate) fn values_mut(&mut self) -> &mut [f32] {
        self.elements_mut()
    }

    /// [`values`](Self::values), of the type that it has.
    pub(crate) fn elements<E: Stored>(&self) -> &[E] {
        self.expect(E::dtype());
        self.0.storage()
    }

    /// [`values_mut`](Self::values_mut), of the type that it has.
    pub(crate) fn elements_mut<E: Stored>(&mut self) -> &mut [E] {
        self.expect(E::dtype());
        self.0.storage_mut()
    }

    /// For a convolution, which reads either type.
    pub(super) fn input(&self) -> Input<'_> {
        with_type!(self.is_narrow(), |E| Input::new(self.elements::<E>()))
    }

    fn expect(&self, expected: DType) {
        let dtype = self.0.dtype();
        assert!(
            dtype == expected,
            "Flashover's layers take {expected:?} here, not {dtype:?}"
        );
    }
}

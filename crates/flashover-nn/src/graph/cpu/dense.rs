//! Between Burn's tensors and the kernels' slices, without a copy.

use std::sync::{Arc, Weak};

use burn::backend::flex::FlexTensor;
use burn::backend::ops::FloatTensorOps;
use burn::backend::{BackendTensor, DispatchKindConversion, DispatchTensor, Flex, TensorMetadata};
use burn::tensor::{Bytes, DType, Element, Shape, Tensor, TensorData};
use bytemuck::Pod;
use flashover_kernels::{Input, Isa, cast, with_type};

/// A contiguous tensor outside autodiff, of `f32`, bf16 or integers. Clones share the values.
#[derive(Clone, Debug)]
pub(crate) struct Dense(FlexTensor);

/// A type that both Burn and the kernels store: `f32` or bf16.
pub(crate) trait Stored: Element + Pod + flashover_kernels::Element {}

impl<E: Element + Pod + flashover_kernels::Element> Stored for E {}

/// Stands for a tensor's values without keeping them, until they are changed or freed.
///
/// Flex changes values only through `Arc::make_mut`, which leaves weak references behind.
#[derive(Debug)]
pub(crate) struct Identity(Weak<Bytes>);

impl Identity {
    pub(crate) fn is_of(&self, tensor: &Dense) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&tensor.0.data_arc())
    }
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

    pub(in crate::graph) fn into_primitive(self) -> FlexTensor {
        self.0
    }

    pub(in crate::graph) fn from_dispatch(tensor: DispatchTensor) -> Self {
        match DispatchTensor::try_into_backend(tensor) {
            Ok(BackendTensor::<Flex>::Float(tensor) | BackendTensor::Int(tensor)) => {
                Self::from_primitive(tensor)
            }
            _ => unreachable!("the trace has checked the device and the type"),
        }
    }

    pub(super) fn into_dispatch(self) -> DispatchTensor {
        DispatchTensor::from_backend(match self.0.dtype().is_float() {
            true => BackendTensor::<Flex>::Float(self.0),
            false => BackendTensor::Int(self.0),
        })
    }

    /// Each of its integers as an index below `len`, or else the first that is none.
    pub(super) fn indices(self, len: usize) -> Result<Vec<usize>, i64> {
        let index = |it: i64| usize::try_from(it).ok().filter(|&it| it < len).ok_or(it);
        self.0.into_data().iter().map(index).collect()
    }

    pub(in crate::graph) fn reshape(self, shape: impl Into<Shape>) -> Self {
        Self(Flex::float_reshape(self.0, shape.into()))
    }

    /// In bf16 if `to_bf16`, and else in f32.
    pub(super) fn cast(self, to_bf16: bool) -> Self {
        if self.is_bf16() == to_bf16 {
            return self;
        }
        with_type!(self.is_bf16(), |A| with_type!(to_bf16, |B| {
            Self::new(cast::<A, B>(Isa::active(), self.elements()), self.shape())
        }))
    }

    /// Whether changing it copies nothing.
    pub(super) fn is_unique(&self) -> bool {
        self.0.can_mut()
    }

    pub(crate) fn into_tensor<const D: usize>(self) -> Tensor<D> {
        Tensor::from_primitive::<Flex>(self.0)
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity(Arc::downgrade(&self.0.data_arc()))
    }

    pub(crate) fn shape(&self) -> Shape {
        self.0.shape()
    }

    pub(crate) fn is_bf16(&self) -> bool {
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
        with_type!(self.is_bf16(), |E| Input::new(self.elements::<E>()))
    }

    fn expect(&self, expected: DType) {
        let dtype = self.0.dtype();
        assert!(
            dtype == expected,
            "Flashover's layers take {expected:?} here, not {dtype:?}"
        );
    }
}

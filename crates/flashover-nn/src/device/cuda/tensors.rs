//! Between Burn's tensors and a card's arrays.
//!
//! A card knows a tensor by a weak reference to its bytes. Flex changes bytes only through
//! `Arc::make_mut`, which leaves those behind, so a changed tensor is one that the card has not seen.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use burn::backend::flex::{FlexTensor, Layout};
use burn::backend::{BackendTensor, DispatchKindConversion, DispatchTensor, Flex, TensorMetadata};
use burn::tensor::{Bytes, DType, Shape, Tensor};
use flashover_cuda::Array;

use super::{Card, OrFault, current, lazy, lock};

/// The tensors on a card, by the address of their bytes. The weak reference keeps it from reuse.
#[derive(Default)]
pub(super) struct Copies(HashMap<usize, (Weak<Bytes>, CardCopy)>);

enum CardCopy {
    /// The card has made the values, and the tensor holds them.
    Made(Weak<Array>),
    /// The host's, such as a frozen weight, for as long as the tensor stays as it is.
    Uploaded(Array),
}

impl Copies {
    fn insert(&mut self, bytes: &Arc<Bytes>, copy: CardCopy) {
        let address = Arc::as_ptr(bytes) as usize;
        self.0.insert(address, (Arc::downgrade(bytes), copy));
    }

    fn get(&self, tensor: &FlexTensor) -> Option<&CardCopy> {
        let (bytes, len) = (tensor.data_arc(), tensor.shape().num_elements());
        let is_whole = tensor.layout().contiguous_offsets() == Some((0, len))
            && bytes.len() == len * tensor.dtype().size();
        let (_, copy) = self.0.get(&(Arc::as_ptr(&bytes) as usize))?;
        is_whole.then_some(copy)
    }
}

impl Card {
    /// The values of `tensor` on the card. Integers have 32 bits there.
    pub(crate) fn array(&self, tensor: DispatchTensor) -> Array {
        let tensor = match DispatchTensor::try_into_backend(tensor) {
            Ok(BackendTensor::<Flex>::Float(tensor) | BackendTensor::Int(tensor)) => tensor,
            _ => unreachable!("a card's tensors are those of the CPU device"),
        };
        let known = match lock(&self.shared.tensors).get(&tensor) {
            Some(CardCopy::Made(array)) => array.upgrade().map(|it| Array::clone(&it)),
            Some(CardCopy::Uploaded(array)) => Some(array.clone()),
            None => None,
        };
        known.unwrap_or_else(|| self.upload(tensor.to_contiguous()))
    }

    fn upload(&self, tensor: FlexTensor) -> Array {
        let upload = |bytes: &[u8]| self.memory().upload(bytes).or_fault();
        let array = match tensor.dtype() {
            DType::F32 | DType::I32 => upload(tensor.bytes()),
            // An index beyond `i32` is out of range anyway, and -1 keeps it so.
            dtype if !dtype.is_float() => {
                let narrow = |it: i64| i32::try_from(it).unwrap_or(-1);
                let values: Vec<_> = tensor.clone().into_data().iter().map(narrow).collect();
                upload(bytemuck::cast_slice(&values))
            }
            _ => upload(tensor.clone().into_data().convert::<f32>().as_bytes()),
        };
        lock(&self.shared.tensors).insert(&tensor.data_arc(), CardCopy::Uploaded(array.clone()));
        array
    }

    /// A tensor of `f32` whose values stay on the card until they are read.
    pub(crate) fn tensor(&self, array: Array, shape: Shape) -> DispatchTensor {
        assert_eq!(array.count(), shape.num_elements());
        let array = Arc::new(array);
        let (copy, bytes) = (CardCopy::Made(Arc::downgrade(&array)), lazy::bytes(array));
        let tensor = FlexTensor::new(bytes, Layout::contiguous(shape), DType::F32);
        lock(&self.shared.tensors).insert(&tensor.data_arc(), copy);
        DispatchTensor::from_backend(BackendTensor::<Flex>::Float(tensor))
    }

    /// Frees the copies of tensors that have changed or gone.
    pub(crate) fn forget_dropped(&self) {
        (lock(&self.shared.tensors).0).retain(|_, (bytes, _)| bytes.strong_count() > 0);
    }
}

/// The values of a `tensor` outside autodiff, if this thread's card has made them.
pub(crate) fn resident<const D: usize>(tensor: &Tensor<D>) -> Option<Array> {
    let (card, tensor) = (
        current()?,
        tensor.clone().try_into_primitive::<Flex>().ok()?,
    );
    match lock(&card.shared.tensors).get(&tensor)? {
        CardCopy::Made(array) => Some(Array::clone(&*array.upgrade()?)),
        CardCopy::Uploaded(_) => None,
    }
}

/// `array` as a tensor. If its card is not this thread's, its first use downloads it.
pub(crate) fn to_tensor<const D: usize>(array: Array, shape: Shape) -> Tensor<D> {
    match current().filter(|card| card.memory() == array.card()) {
        Some(card) => Tensor::from_dispatch(card.tensor(array, shape)),
        None => {
            let (bytes, layout) = (lazy::bytes(Arc::new(array)), Layout::contiguous(shape));
            Tensor::from_primitive::<Flex>(FlexTensor::new(bytes, layout, DType::F32))
        }
    }
}

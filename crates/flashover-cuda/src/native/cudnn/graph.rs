//! A graph of cuDNN's operations, and where each of its tensors is found at run time.

use super::descriptor::{Descriptor, Value};
use crate::backend::ALIGNMENT;
use crate::native::api::cudnn::cudnnBackendAttributeName_t::{self as Attribute, *};
use crate::native::api::cudnn::cudnnBackendAttributeType_t::*;
use crate::native::api::cudnn::cudnnBackendDescriptorType_t::{self as Kind, *};
use crate::native::api::cudnn::cudnnDataType_t::{self as DataType, *};
use crate::native::api::cudnn::cudnnNanPropagation_t::CUDNN_PROPAGATE_NAN;
use crate::native::api::cudnn::cudnnPointwiseMode_t::{
    self as Pointwise, CUDNN_POINTWISE_RELU_FWD,
};
use crate::node::{Node, Operand, Type};
use crate::{Error, Result};

/// The alignment that every tensor is declared with. Vector loads need no more.
const TENSOR_ALIGNMENT: i64 = 16;

/// The type that all operations compute in.
pub(super) const IN_F32: Value = data_type(CUDNN_DATA_FLOAT);

pub(super) const fn data_type(dtype: DataType) -> Value<'static> {
    Value::Enum(CUDNN_TYPE_DATA_TYPE, dtype as u32)
}

fn convert(dtype: Type) -> DataType {
    match dtype {
        Type::F32 => CUDNN_DATA_FLOAT,
        Type::F16 => CUDNN_DATA_HALF,
        Type::BF16 => CUDNN_DATA_BFLOAT16,
        Type::I32 => CUDNN_DATA_INT32,
    }
}

/// Sizes, and strides in values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    pub sizes: [usize; 4],
    pub strides: [usize; 4],
}

impl Layout {
    pub fn row_major(sizes @ [_, b, c, d]: [usize; 4]) -> Self {
        let strides = [b * c * d, c * d, d, 1];
        Self { sizes, strides }
    }

    /// Memory in the order `[N, H, W, C]`. cuDNN always lists the axes as `[N, C, H, W]`.
    pub fn channels_last([n, h, w, c]: [usize; 4]) -> Self {
        Self {
            sizes: [n, c, h, w],
            strides: [h * w * c, 1, w * c, c],
        }
    }

    /// One value for each channel.
    pub fn channels(channels: usize) -> Self {
        Self::channels_last([1, 1, 1, channels])
    }

    /// The same memory with the last two axes swapped.
    pub fn transposed(mut self) -> Self {
        self.sizes.swap(2, 3);
        self.strides.swap(2, 3);
        self
    }
}

/// One of a graph's tensors.
#[derive(Clone, Copy)]
pub(super) struct Tensor {
    /// Its position in the graph, which is also its id.
    index: usize,
    pub layout: Layout,
    pub dtype: DataType,
}

/// Where a tensor's values are. Offsets are in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    Operand {
        index: usize,
        offset: usize,
    },
    Workspace {
        offset: usize,
    },
    /// A number that cuDNN reads from the host when it launches.
    Host(f32),
}

pub(super) struct Graph {
    pub operations: Vec<Descriptor>,
    /// The parameters that the operations name.
    settings: Vec<Descriptor>,
    tensors: Vec<Descriptor>,
    operands: Vec<Operand>,
    /// The id and place of each tensor that is in memory.
    pub places: Vec<(i64, Place)>,
    /// The index and the length of each operand of `f32` that must be zero before a run.
    pub zeroed: Vec<(usize, usize)>,
    /// The bytes at the start of the workspace that hold tensors. The engine's own follow.
    pub reserved: usize,
}

impl Graph {
    pub fn new(node: &Node) -> Self {
        Self {
            operations: Vec::new(),
            settings: Vec::new(),
            tensors: Vec::new(),
            operands: node.operands(),
            places: Vec::new(),
            zeroed: Vec::new(),
            reserved: 0,
        }
    }

    fn tensor(&mut self, layout: Layout, dtype: DataType, place: Option<Place>) -> Result<Tensor> {
        let index = self.tensors.len();
        let id = index as i64 + 1;
        let [sizes, strides] = [layout.sizes, layout.strides].map(|it| it.map(|n| n as i64));
        let is_on_host = matches!(place, Some(Place::Host(_)));
        self.tensors.push(Descriptor::new(
            CUDNN_BACKEND_TENSOR_DESCRIPTOR,
            &[
                (CUDNN_ATTR_TENSOR_UNIQUE_ID, Value::Int(id)),
                (CUDNN_ATTR_TENSOR_DATA_TYPE, data_type(dtype)),
                (CUDNN_ATTR_TENSOR_DIMENSIONS, Value::Ints(&sizes)),
                (CUDNN_ATTR_TENSOR_STRIDES, Value::Ints(&strides)),
                (
                    CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT,
                    Value::Int(TENSOR_ALIGNMENT),
                ),
                (CUDNN_ATTR_TENSOR_IS_VIRTUAL, Value::Bool(place.is_none())),
                (CUDNN_ATTR_TENSOR_IS_BY_VALUE, Value::Bool(is_on_host)),
            ],
        )?);
        self.places.extend(place.map(|place| (id, place)));
        Ok(Tensor {
            index,
            layout,
            dtype,
        })
    }

    fn find(&self, name: &str) -> Result<(usize, Operand)> {
        (self.operands.iter().copied().enumerate())
            .find(|(_, operand)| operand.name == name)
            .ok_or_else(|| Error::Failed(format!("the node has no operand `{name}`")))
    }

    /// The node's operand of that name.
    pub fn operand(&mut self, name: &str, layout: Layout) -> Result<Tensor> {
        self.part(name, 0, layout)
    }

    /// The part of an operand that begins with its value number `start`.
    pub fn part(&mut self, name: &str, start: usize, layout: Layout) -> Result<Tensor> {
        let (index, operand) = self.find(name)?;
        let offset = start * operand.dtype.size();
        let place = Place::Operand { index, offset };
        self.tensor(layout, convert(operand.dtype), Some(place))
    }

    /// An operand of `f32` that an engine may add to, rather than overwrite.
    pub fn accumulator(&mut self, name: &str, layout: Layout) -> Result<Tensor> {
        let (index, operand) = self.find(name)?;
        self.zeroed.push((index, operand.len));
        self.operand(name, layout)
    }

    /// Values of `f32` that an engine passes from one of its kernels to the next.
    pub fn temporary(&mut self, sizes: [usize; 4]) -> Result<Tensor> {
        let offset = self.reserved;
        let bytes = sizes.iter().product::<usize>() * size_of::<f32>();
        self.reserved += bytes.next_multiple_of(ALIGNMENT);
        let place = Place::Workspace { offset };
        self.tensor(Layout::row_major(sizes), CUDNN_DATA_FLOAT, Some(place))
    }

    pub fn scalar(&mut self, value: f32) -> Result<Tensor> {
        let layout = Layout::row_major([1; 4]);
        self.tensor(layout, CUDNN_DATA_FLOAT, Some(Place::Host(value)))
    }

    /// A result that never reaches memory.
    pub fn intermediate(&mut self, layout: Layout, dtype: DataType) -> Result<Tensor> {
        self.tensor(layout, dtype, None)
    }

    /// Adds an operation on `tensors`. Some kinds take `settings` in a descriptor of their own.
    pub fn operation(
        &mut self,
        kind: Kind,
        tensors: &[(Attribute, Tensor)],
        values: &[(Attribute, Value)],
        settings: Option<(Attribute, Descriptor)>,
    ) -> Result<()> {
        let tensors = (tensors.iter()).map(|(name, it)| (*name, &self.tensors[it.index]));
        let named = (settings.iter().map(|(name, it)| (*name, it))).chain(tensors);
        let attributes: Vec<_> = (named.map(|(name, it)| (name, Value::One(it))))
            .chain(values.iter().copied())
            .collect();
        let operation = Descriptor::new(kind, &attributes)?;
        self.operations.push(operation);
        self.settings.extend(settings.map(|(_, it)| it));
        Ok(())
    }

    /// `mode` of one to three `inputs` in `f32`, as an intermediate in the layout of the first.
    pub fn map(&mut self, mode: Pointwise, inputs: &[Tensor]) -> Result<Tensor> {
        let output = self.intermediate(inputs[0].layout, CUDNN_DATA_FLOAT)?;
        self.map_into(mode, inputs, output)?;
        Ok(output)
    }

    /// Like [`map`](Self::map), with a given output.
    pub fn map_into(&mut self, mode: Pointwise, inputs: &[Tensor], output: Tensor) -> Result<()> {
        let mut settings = vec![(CUDNN_ATTR_POINTWISE_MATH_PREC, IN_F32)];
        if mode == CUDNN_POINTWISE_RELU_FWD {
            let keep = Value::Enum(CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN as u32);
            settings.push((CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, keep));
        }
        self.pointwise(mode, &settings, inputs, output)
    }

    /// An element-wise operation. Its `settings` include the type that it computes in.
    pub fn pointwise(
        &mut self,
        mode: Pointwise,
        settings: &[(Attribute, Value)],
        inputs: &[Tensor],
        output: Tensor,
    ) -> Result<()> {
        let mode = Value::Enum(CUDNN_TYPE_POINTWISE_MODE, mode as u32);
        let settings = [&[(CUDNN_ATTR_POINTWISE_MODE, mode)], settings].concat();
        let settings = Descriptor::new(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, &settings)?;
        let names = [
            CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
            CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
            CUDNN_ATTR_OPERATION_POINTWISE_TDESC,
        ];
        let mut tensors: Vec<_> = names.into_iter().zip(inputs.iter().copied()).collect();
        tensors.push((CUDNN_ATTR_OPERATION_POINTWISE_YDESC, output));
        self.operation(
            CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
            &tensors,
            &[
                (CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, Value::Float(1.0)),
                (CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, Value::Float(1.0)),
            ],
            Some((CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, settings)),
        )
    }
}

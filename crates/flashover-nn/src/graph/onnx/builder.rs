//! An ONNX graph under construction, and the name that each value has in it.
//!
//! ONNX's convolutions and pools want channels first. So images may have a name in each layout,
//! and a transpose is only added where a node needs the one that is missing.

use burn::backend::ops::FloatTensorOps;
use burn::backend::{DispatchTensor, Flex};
use burn::tensor::{DType, TensorData};

use super::proto::attribute_proto::AttributeType;
use super::proto::tensor_proto::DataType;
use super::proto::tensor_shape_proto::{Dimension, dimension};
use super::proto::{
    AttributeProto, GraphProto, NodeProto, TensorProto, TensorShapeProto, TypeProto,
    ValueInfoProto, type_proto,
};
use crate::graph::cpu::Dense;
use crate::graph::ir::{Graph, Id, Node};
use crate::graph::op::Op;
use crate::graph::shapes::with_rank;
use crate::{Error, Result};

pub(super) const TO_CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
pub(super) const TO_CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

type Traced = (Graph, Vec<DispatchTensor>);

/// The name of a tensor in the ONNX graph.
#[derive(Clone)]
pub(super) enum Name {
    /// With the axes of the value.
    Plain(String),
    /// `[N, C, H, W]` for a value of `[N, H, W, C]`.
    ChannelsFirst(String),
}

pub(super) enum Attribute<'a> {
    Int(i64),
    Ints(Vec<i64>),
    Float(f32),
    Text(&'a str),
}

pub(super) fn ints(values: impl IntoIterator<Item = usize>) -> Attribute<'static> {
    Attribute::Ints(values.into_iter().map(|it| it as i64).collect())
}

pub(super) struct Builder {
    pub graph: std::rc::Rc<Graph>,
    /// The same at another batch size.
    twin: Graph,
    /// By the number of the leaf. The first is the input.
    constants: Vec<Dense>,
    plain: Vec<Option<String>>,
    channels_first: Vec<Option<String>>,
    pub input: String,
    proto: GraphProto,
}

fn depends_on_batch(node: &Node) -> Error {
    Error::bad_input(format!(
        "the graph depends on the size of the batch, so it cannot be exported\n  at {}",
        node.location
    ))
}

impl Builder {
    pub(super) fn new((graph, leaves): Traced, (twin, twin_leaves): Traced) -> Result<Self> {
        let [constants, twin_constants] = [leaves, twin_leaves]
            .map(|it| Vec::from_iter(it.into_iter().map(Dense::from_dispatch)));
        for (id, node) in graph.nodes.iter().enumerate() {
            let other = twin.nodes.get(id).filter(|it| it.inputs == node.inputs);
            let is_same = other.is_some_and(|other| match (&node.op, &other.op) {
                (Op::Leaf(0), Op::Leaf(0)) | (Op::RepeatBatch(_), Op::RepeatBatch(_)) => true,
                (&Op::Leaf(own), &Op::Leaf(others)) => {
                    let data = |it: &Dense| it.clone().into_primitive().into_data();
                    let (own, others) = (&constants[own], &twin_constants[others]);
                    own.identity().is_of(others) || data(own) == data(others)
                }
                (Op::Reshape(own), Op::Reshape(others)) => {
                    own.iter()
                        .zip(others.iter())
                        .filter(|(a, b)| a != b)
                        .count()
                        <= 1
                }
                (own, others) => own == others,
            });
            if !is_same {
                return Err(depends_on_batch(node));
            }
        }
        if graph.outputs != twin.outputs {
            return Err(depends_on_batch(&graph[graph.outputs[0]]));
        }
        Ok(Self {
            plain: vec![None; graph.nodes.len()],
            channels_first: vec![None; graph.nodes.len()],
            graph: graph.into(),
            twin,
            constants,
            input: String::new(),
            proto: GraphProto::default(),
        })
    }

    pub(super) fn build(mut self, [input, output]: [&str; 2]) -> Result<GraphProto> {
        let graph = self.graph.clone();
        if graph[0].op != Op::Leaf(0) {
            let cause = "the model's output does not depend on its input";
            return Err(Error::bad_input(cause));
        }
        (self.input, self.plain[0]) = (input.into(), Some(input.into()));
        for id in graph
            .ids()
            .filter(|&id| !matches!(graph[id].op, Op::Leaf(_)))
        {
            match self.translate(id) {
                Name::Plain(name) => self.plain[id] = Some(name),
                Name::ChannelsFirst(name) => self.channels_first[id] = Some(name),
            }
        }
        let last = self.plain(graph.outputs[0]);
        self.node("Identity", &[&last], []);
        self.proto.node.last_mut().expect("it is added").output = vec![output.into()];
        self.proto.name = Some("model".into());
        self.proto.input = vec![self.describe(0, input)];
        self.proto.output = vec![self.describe(graph.outputs[0], output)];
        Ok(self.proto)
    }

    /// The length of each axis of a value, or `None` where it follows the batch.
    pub(super) fn lengths(&self, id: Id) -> Vec<Option<usize>> {
        let pairs = self.graph[id].shape.iter().zip(self.twin[id].shape.iter());
        pairs
            .map(|(&own, &other)| (own == other).then_some(own))
            .collect()
    }

    fn describe(&self, id: Id, name: &str) -> ValueInfoProto {
        let lengths = self
            .lengths(id)
            .into_iter()
            .zip(self.graph[id].shape.iter());
        let dimension = |(fixed, &len): (Option<usize>, _)| Dimension {
            value: match fixed {
                Some(len) => Some(dimension::Value::DimValue(len as i64)),
                None => {
                    (len == self.graph[0].shape[0]).then(|| dimension::Value::DimParam("N".into()))
                }
            },
            denotation: None,
        };
        let tensor = type_proto::Tensor {
            elem_type: Some(data_type(self.graph[id].dtype).into()),
            shape: Some(TensorShapeProto {
                dim: lengths.map(dimension).collect(),
            }),
        };
        ValueInfoProto {
            name: Some(name.into()),
            r#type: Some(TypeProto {
                value: Some(type_proto::Value::TensorType(tensor)),
                denotation: None,
            }),
            ..ValueInfoProto::default()
        }
    }

    /// Adds a node, and returns the name of its output.
    pub(super) fn node<'a>(
        &mut self,
        op: &str,
        inputs: &[&str],
        attributes: impl IntoIterator<Item = (&'a str, Attribute<'a>)>,
    ) -> String {
        let name = format!("{}_{}", op.to_lowercase(), self.proto.node.len());
        let attribute = |(name, value): (&str, Attribute)| {
            let mut proto = AttributeProto {
                name: Some(name.into()),
                ..AttributeProto::default()
            };
            let kind;
            match value {
                Attribute::Int(value) => (proto.i, kind) = (Some(value), AttributeType::Int),
                Attribute::Ints(values) => (proto.ints, kind) = (values, AttributeType::Ints),
                Attribute::Float(value) => (proto.f, kind) = (Some(value), AttributeType::Float),
                Attribute::Text(text) => {
                    (proto.s, kind) = (Some(text.into()), AttributeType::String)
                }
            }
            proto.set_type(kind);
            proto
        };
        self.proto.node.push(NodeProto {
            input: inputs.iter().map(|&it| it.into()).collect(),
            output: vec![name.clone()],
            name: Some(name.clone()),
            op_type: Some(op.into()),
            attribute: attributes.into_iter().map(attribute).collect(),
            ..NodeProto::default()
        });
        name
    }

    pub(super) fn constant(&mut self, data: TensorData) -> String {
        let name = format!("constant_{}", self.proto.initializer.len());
        let (dims, kind) = (
            data.shape().iter().map(|&it| it as i64),
            data_type(data.dtype()),
        );
        self.proto.initializer.push(TensorProto {
            dims: dims.collect(),
            data_type: Some(kind.into()),
            name: Some(name.clone()),
            raw_data: Some(match kind {
                DataType::Float => data.iter().flat_map(f32::to_le_bytes).collect(),
                _ => data.iter().flat_map(i64::to_le_bytes).collect(),
            }),
            ..TensorProto::default()
        });
        name
    }

    pub(super) fn floats(&mut self, values: Vec<f32>, shape: &[usize]) -> String {
        self.constant(TensorData::new(values, shape.to_vec()))
    }

    pub(super) fn integers(&mut self, values: impl IntoIterator<Item = i64>) -> String {
        let values: Vec<_> = values.into_iter().collect();
        let shape = [values.len()];
        self.constant(TensorData::new(values, shape))
    }

    pub(super) fn indices(&mut self, values: impl IntoIterator<Item = usize>) -> String {
        self.integers(values.into_iter().map(|it| it as i64))
    }

    /// With -1 for the one length that is `None`.
    pub(super) fn reshape(&mut self, name: &str, lengths: &[Option<usize>]) -> String {
        let shape = self.integers(lengths.iter().map(|len| len.map_or(-1, |len| len as i64)));
        self.node("Reshape", &[name, &shape], [])
    }

    /// With a first axis of whatever length is left, and then `rest`.
    pub(super) fn regroup(&mut self, name: &str, rest: &[usize]) -> String {
        let lengths = [None].into_iter().chain(rest.iter().copied().map(Some));
        self.reshape(name, &lengths.collect::<Vec<_>>())
    }

    pub(super) fn transpose(&mut self, name: &str, axes: &[usize]) -> String {
        self.node("Transpose", &[name], [("perm", ints(axes.iter().copied()))])
    }

    fn constant_of(&self, id: Id) -> Option<Dense> {
        match self.graph[id].op {
            Op::Leaf(leaf @ 1..) => Some(self.constants[leaf].clone()),
            _ => None,
        }
    }

    /// Whether a value is at hand as `[N, C, H, W]`.
    pub(super) fn has_channels_first(&self, id: Id) -> bool {
        self.channels_first[id].is_some()
    }

    pub(super) fn plain(&mut self, id: Id) -> String {
        let name = match (self.plain[id].clone(), self.constant_of(id)) {
            (Some(name), _) => name,
            (None, Some(values)) => self.constant(values.into_primitive().into_data()),
            (None, None) => {
                let name = self.channels_first[id].clone().expect("it has one layout");
                self.transpose(&name, &TO_CHANNELS_LAST)
            }
        };
        self.plain[id].insert(name).clone()
    }

    /// A value of fewer axes gets more before its own, as when it is broadcast.
    pub(super) fn channels_first(&mut self, id: Id) -> String {
        let name = self.channels_first[id].clone();
        let name = name.unwrap_or_else(|| self.permuted(id, &TO_CHANNELS_FIRST));
        self.channels_first[id].insert(name).clone()
    }

    /// A constant is stored in that order.
    pub(super) fn permuted(&mut self, id: Id, axes: &[usize]) -> String {
        let shape = with_rank(&self.graph[id].shape, axes.len());
        if let Some(values) = self.constant_of(id) {
            let permuted = Flex::float_permute(values.reshape(shape).into_primitive(), axes);
            return self.constant(permuted.to_contiguous().into_data());
        }
        let (mut name, missing) = (self.plain(id), axes.len() - self.graph[id].shape.rank());
        if missing > 0 {
            let new_axes = self.indices(0..missing);
            name = self.node("Unsqueeze", &[&name, &new_axes], []);
        }
        self.transpose(&name, axes)
    }
}

fn data_type(dtype: DType) -> DataType {
    match dtype.is_float() {
        true => DataType::Float,
        false => DataType::Int64,
    }
}

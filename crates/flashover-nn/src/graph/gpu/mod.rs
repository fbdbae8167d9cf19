//! Runs a plan on a GPU, in Burn's own operations, which Burn fuses and tunes.
//!
//! Nothing here reads from the device, but for batch norms that share their statistics. Each
//! backward pass holds what it needs itself, in the form that suits it.

mod activation;
mod attention;
mod conv;
mod elementwise;
mod lookup;
mod norm;
mod pool;
mod rearrange;

use std::rc::Rc;

use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::tensor::{Device, FloatDType, Int, Shape, Tensor, TensorData};

use super::op::Op;
use super::runtime::{self, Executor};
use crate::parallel::Replica;
use crate::precision::Precision;

type Call<'a> = runtime::Call<'a, Gpu>;
/// A node's output, and its backward pass.
type Done = (DispatchTensor, runtime::Gradient<Gpu>);

pub(super) struct Gpu {
    pub device: Device,
    pub precision: Precision,
    /// This thread's, if batch norms measure all replicas' batches as one.
    pub replica: Option<Rc<Replica>>,
}

impl Executor for Gpu {
    type Tensor = DispatchTensor;
    type Kept = ();
    type Grad = DispatchTensor;

    fn gpu(&self) -> Option<Device> {
        Some(self.device.clone())
    }

    fn load(tensor: DispatchTensor) -> DispatchTensor {
        tensor
    }

    fn unload(tensor: DispatchTensor) -> DispatchTensor {
        tensor
    }

    fn load_grad(grad: DispatchTensor) -> DispatchTensor {
        grad
    }

    fn unload_grad(grad: DispatchTensor) -> DispatchTensor {
        grad
    }

    fn keep(&self, _: &DispatchTensor) {}

    fn add_grads(sum: DispatchTensor, term: DispatchTensor) -> DispatchTensor {
        Dispatch::float_add(sum, term)
    }

    fn forward(&self, call: Call) -> Done {
        match &call.node.op {
            Op::Conv(op) => self.conv(call, op.window),
            Op::ConvTranspose { window, .. } => self.conv_transpose(call, *window),
            Op::Linear(_) => self.linear(call),
            Op::BatchNorm(op) => self.batch_norm(call, op),
            Op::LayerNorm { epsilon } => self.layer_norm(call, *epsilon),
            Op::GroupNorm { groups, epsilon } => self.group_norm(call, *groups, *epsilon),
            Op::Activate(activation) => self.activate(call, *activation),
            Op::Tanh => elementwise::tanh(call),
            Op::Add => elementwise::add(call),
            Op::Multiply => elementwise::multiply(call),
            Op::Pool(op) => pool::pool(call, op),
            Op::Resize { size, filter } => pool::resize(call, *size, *filter),
            Op::Attention(op) => self.attend(call, op),
            Op::Embed => lookup::embed(call),
            Op::CrossEntropy => lookup::cross_entropy(call),
            Op::Concat { axis } => rearrange::concat(call, *axis),
            Op::Slice { axis, range } => rearrange::slice(call, *axis, range.clone()),
            Op::Pad { axis, zeros } => rearrange::pad(call, *axis, *zeros),
            Op::Reshape(_) => rearrange::reshape(call),
            Op::Permute(axes) => rearrange::permute(call, axes),
            Op::RepeatBatch(_) => elementwise::repeat_batch(call),
            Op::ShuffleChannels { groups } => rearrange::shuffle(call, *groups),
            Op::Leaf(_) | Op::Append { .. } | Op::Cast(_) => {
                unreachable!("no plan for a GPU runs {:?}", call.node.op)
            }
        }
    }
}

impl Gpu {
    /// An operand of a product, or a tensor to keep for the backward pass, in the precision.
    ///
    /// Fusion never writes a tensor that is only rounded, so casts between operations are free.
    fn round<const D: usize>(&self, tensor: Tensor<D>) -> Tensor<D> {
        tensor.cast(self.precision.dtype())
    }
}

impl Call<'_> {
    fn maybe<const D: usize>(&mut self, place: usize) -> Option<Tensor<D>> {
        self.take_operand(place).map(Tensor::from_dispatch)
    }

    /// An operand of any rank.
    fn take_any(&mut self, place: usize) -> DispatchTensor {
        (self.take_operand(place)).expect("the operation has this operand")
    }

    fn take<const D: usize>(&mut self, place: usize) -> Tensor<D> {
        Tensor::from_dispatch(self.take_any(place))
    }

    fn take_as<const D: usize>(&mut self, place: usize, shape: [usize; D]) -> Tensor<D> {
        Tensor::from_dispatch(reshaped(self.take_any(place), shape.into()))
    }

    /// `output`, with a `backward` pass that gives each operand's gradient at its place. All these
    /// tensors may have any shape that has the right values in the right order.
    fn done<const D: usize, G: IntoIterator<Item = Option<DispatchTensor>>>(
        &self,
        output: Tensor<D>,
        backward: impl FnOnce(Tensor<D>) -> G + Send + 'static,
    ) -> Done {
        let operands = self.node.inputs.iter();
        let shapes = operands.map(|id| Some(self.graph[(*id)?].shape.clone()));
        let (shapes, own_shape): (Vec<_>, _) = (shapes.collect(), output.shape());
        let backward = |upstream: runtime::Upstream<Gpu>| {
            let grads = backward(Tensor::from_dispatch(reshaped(upstream.grad, own_shape)));
            let grads = grads.into_iter().zip(shapes);
            (grads.map(|(grad, shape)| Some(reshaped(grad?, shape?)))).collect()
        };
        let output = reshaped(output.into_dispatch(), self.node.shape.clone());
        (output, Box::new(backward))
    }
}

fn reshaped(tensor: DispatchTensor, shape: Shape) -> DispatchTensor {
    match tensor.shape() == shape {
        true => tensor,
        false => Dispatch::float_reshape(tensor, shape),
    }
}

/// `gradient` as one that a backward pass gives.
fn given<const D: usize>(gradient: Tensor<D>) -> Option<DispatchTensor> {
    Some(gradient.into_dispatch())
}

fn widen<const D: usize>(tensor: Tensor<D>) -> Tensor<D> {
    tensor.cast(FloatDType::F32)
}

/// The sum of each channel, in the shape `[1, …, 1, C]`.
fn channel_sums<const D: usize>(tensor: Tensor<D>) -> Tensor<D> {
    let mut shape = [1; D];
    shape[D - 1] = tensor.dims()[D - 1];
    // In one stage there would be only as many threads as channels.
    let by_pixel = if D > 2 { tensor.sum_dim(0) } else { tensor };
    let rows = by_pixel.reshape([-1, shape[D - 1] as isize]);
    rows.sum_dim(0).reshape(shape)
}

fn flat<const D: usize>(tensor: Tensor<D>) -> Tensor<1> {
    tensor.reshape([-1])
}

/// `shape` as its first axis, those between, and its last, so that sums can go in two stages.
fn as_rows(shape: &[usize]) -> [usize; 3] {
    let (&channels, outer) = shape.split_last().expect("a value has an axis");
    let first = outer.first().copied().unwrap_or(1);
    [first, outer.iter().skip(1).product(), channels]
}

fn places(places: impl Iterator<Item = usize>, device: &Device) -> Tensor<1, Int> {
    let places: Vec<i32> = places.map(|place| place as i32).collect();
    let shape = [places.len()];
    Tensor::from_data(TensorData::new(places, shape), device)
}

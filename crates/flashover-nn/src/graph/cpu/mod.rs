//! Runs a plan on Flashover's own kernels.

mod attention;
mod conv;
mod dense;
mod elementwise;
mod kept;
mod lookup;
mod norm;
mod pool;
mod rearrange;

use std::rc::Rc;
use std::sync::Arc;

use burn::backend::DispatchTensor;
use burn::tensor::Device;
use flashover_kernels::{Half, MomentGrad, Moments};

use super::op::Op;
use super::runtime::{self, Executor};
use crate::parallel::Replica;
use crate::precision::Precision;
pub(crate) use dense::{Dense, Identity};
use kept::Kept;

type Call<'a> = runtime::Call<'a, Cpu>;
type Upstream<'a> = runtime::Upstream<'a, Cpu>;
/// A node's output, and its backward pass.
type Done = (Tensor, runtime::Gradient<Cpu>);

pub(super) struct Cpu {
    /// The format of products and of kept activations under a mixed precision.
    half: Option<Half>,
    /// This thread's, if batch norms measure all replicas' batches as one.
    replica: Option<Rc<Replica>>,
}

#[derive(Clone)]
pub(super) struct Tensor {
    /// For the output of an [`Op::Append`], the whole buffer.
    values: Dense,
    /// Those of its channels, if the node that wrote it has measured them.
    moments: Option<Arc<Moments>>,
}

pub(super) struct Grad {
    values: Dense,
    /// For the buffer of an [`Op::Append`], a part that `values` still lack. It is added to each
    /// channel once, for all the norms that read it.
    of_moments: Option<MomentGrad>,
}

impl From<Dense> for Tensor {
    fn from(values: Dense) -> Self {
        let moments = None;
        Self { values, moments }
    }
}

impl From<Dense> for Grad {
    fn from(values: Dense) -> Self {
        let of_moments = None;
        Self { values, of_moments }
    }
}

impl Call<'_> {
    fn maybe(&mut self, place: usize) -> Option<Dense> {
        Some(self.take_operand(place)?.values)
    }

    fn take(&mut self, place: usize) -> Dense {
        self.maybe(place).expect("the operation has this operand")
    }
}

impl Upstream<'_> {
    fn input(&mut self) -> Kept {
        self.input.take().expect("the operation declares it")
    }
}

/// `output`, with a `backward` pass that gives each operand's gradient at its place.
fn done<G: IntoIterator<Item = Option<Dense>>>(
    output: impl Into<Tensor>,
    backward: impl FnOnce(Upstream) -> G + Send + 'static,
) -> Done {
    let backward = |upstream: Upstream| {
        let grads = backward(upstream).into_iter();
        grads.map(|grad| grad.map(Grad::from)).collect()
    };
    (output.into(), Box::new(backward))
}

impl Cpu {
    pub(super) fn new(precision: Precision, replica: Option<Rc<Replica>>) -> Self {
        let half = match precision {
            Precision::F32 => None,
            Precision::Bf16Mixed => Some(Half::Bf16),
            Precision::F16Mixed => Some(Half::F16),
        };
        Self { half, replica }
    }
}

impl Executor for Cpu {
    type Tensor = Tensor;
    type Kept = Kept;
    type Grad = Grad;

    fn gpu(&self) -> Option<Device> {
        None
    }

    fn load(tensor: DispatchTensor) -> Tensor {
        Dense::from_dispatch(tensor).into()
    }

    fn unload(tensor: Tensor) -> DispatchTensor {
        tensor.values.into_dispatch()
    }

    fn load_grad(grad: DispatchTensor) -> Grad {
        Dense::from_dispatch(grad).into()
    }

    fn unload_grad(grad: Grad) -> DispatchTensor {
        grad.values.into_dispatch()
    }

    fn keep(&self, tensor: &Tensor) -> Kept {
        Kept::new(&tensor.values, self.half)
    }

    fn add_grads(sum: Grad, term: Grad) -> Grad {
        let is_bf16 = sum.values.is_bf16();
        let sum = elementwise::sum(sum.values.cast(false), term.values.cast(false));
        sum.cast(is_bf16).into()
    }

    fn forward(&self, call: Call) -> Done {
        match &call.node.op {
            Op::Conv(op) => self.conv(call, op),
            Op::ConvTranspose { window, .. } => self.conv_transpose(call, *window),
            Op::Linear(prepared) => self.linear(call, prepared.as_deref()),
            Op::BatchNorm(op) => self.batch_norm(call, op),
            Op::LayerNorm { epsilon } => norm::layer_norm(call, *epsilon),
            Op::GroupNorm { groups, epsilon } => norm::group_norm(call, *groups, *epsilon),
            Op::Activate(activation) => elementwise::activate(call, *activation),
            Op::Tanh => elementwise::tanh(call),
            Op::Add => elementwise::add(call),
            Op::Multiply => elementwise::multiply(call),
            Op::Cast(_) => elementwise::cast(call),
            Op::Pool(op) => self.pool(call, op),
            Op::Resize { size, filter } => pool::resize(call, *size, *filter),
            Op::Attention(op) => attention::attend(call, op),
            Op::Embed => lookup::embed(call),
            Op::CrossEntropy => lookup::cross_entropy(call),
            Op::Concat { axis } => rearrange::concat(call, *axis),
            Op::Append { channels, measures } => rearrange::append(call, *channels, *measures),
            Op::Slice { axis, range } => rearrange::slice(call, *axis, range.clone()),
            Op::Pad { axis, zeros } => rearrange::pad(call, *axis, *zeros),
            Op::Reshape(_) => rearrange::reshape(call),
            Op::Permute(axes) => rearrange::permute(call, axes),
            Op::RepeatBatch(_) => rearrange::repeat_batch(call),
            Op::ShuffleChannels { groups } => rearrange::shuffle(call, *groups),
            Op::Leaf(_) => unreachable!("a leaf does not run"),
        }
    }
}

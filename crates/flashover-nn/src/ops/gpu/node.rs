//! A place in the autodiff graph for an operation that is computed outside it.

use std::fmt;
use std::sync::{Arc, Mutex};

#[cfg(feature = "accelerated")]
use burn::backend::Cube;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::tensor::FloatTensor;
use burn::backend::{
    Autodiff, Backend, BackendTensor, Dispatch, DispatchKindConversion, DispatchTensor, Flex,
    backend_extension,
};
use burn::tensor::kind::Basic;
use burn::tensor::{Device, Shape, Tensor};
use flashover_profile::{Op, op};

use crate::ops::span::FLOAT;
use crate::parallel::claim;
use crate::profile::settle;
use crate::state::Floats;

const OPERANDS: usize = 4;

/// The gradient of each operand, in the order in which they were given, or `None` for none.
pub(super) type Grads = [Option<DispatchTensor>; OPERANDS];

/// `gradient` as an entry of [`Grads`].
pub(super) fn given<const D: usize>(gradient: Tensor<D>) -> Option<DispatchTensor> {
    Some(gradient.into_dispatch())
}

/// Runs `work` as the operation `name`, which Burn differentiates by itself.
pub(crate) fn composed<const D: usize, K: Basic, T>(
    name: &'static str,
    first: Tensor<D, K>,
    work: impl FnOnce(Tensor<D, K>) -> T,
) -> T {
    let device = first.device();
    settle(&device);
    let _span = op(|| Op::new(name, [first.shape()]));
    let output = work(first);
    settle(&device);
    output
}

/// An operation that is gathering its operands.
pub(super) struct Node {
    name: &'static str,
    flops: usize,
    operands: Vec<Option<DispatchTensor>>,
    shapes: Vec<Shape>,
    wanted: [bool; OPERANDS],
}

impl Node {
    pub(super) fn new(name: &'static str) -> Self {
        Self {
            name,
            flops: 0,
            operands: Vec::new(),
            shapes: Vec::new(),
            wanted: [false; OPERANDS],
        }
    }

    /// For a product: the multiply-adds of the forward pass.
    pub(super) fn macs(mut self, macs: usize) -> Self {
        self.flops = 2 * macs;
        self
    }

    /// Notes the next operand, and returns its values outside the graph.
    pub(super) fn operand<const D: usize>(&mut self, tensor: Tensor<D>) -> Tensor<D> {
        self.wanted[self.operands.len()] = tensor.is_tracked();
        self.shapes.push(tensor.shape());
        self.operands.push(given(tensor.clone()));
        tensor.without_autodiff()
    }

    pub(super) fn optional<const D: usize>(
        &mut self,
        tensor: Option<Tensor<D>>,
    ) -> Option<Tensor<D>> {
        if tensor.is_none() {
            self.operands.push(None);
        }
        tensor.map(|tensor| self.operand(tensor))
    }

    /// Which operands need a gradient.
    pub(super) fn wanted(&self) -> [bool; OPERANDS] {
        self.wanted
    }

    /// Runs `forward`, which returns the output and the function from its gradient to [`Grads`].
    pub(super) fn run<const D: usize, F>(
        self,
        forward: impl FnOnce() -> (Tensor<D>, F),
    ) -> Tensor<D>
    where
        F: FnOnce(Tensor<D>) -> Grads + Send + 'static,
    {
        let first = self.operands[0].clone().expect("the first is not optional");
        let device = Device::new(burn::backend::TensorMetadata::device(&first));
        settle(&device);
        let products = self.wanted[..2].iter().filter(|&&wanted| wanted).count();
        let span = op(|| {
            let bytes = FLOAT * self.shapes.iter().map(Shape::num_elements).sum::<usize>();
            let op = Op::new(self.name, self.shapes).forward(self.flops, bytes);
            op.backward(products * self.flops, 2 * bytes)
        });
        let (output, backward) = forward();
        settle(&device);
        let later = span.backward();
        let backward = move |grad| {
            settle(&device);
            let _span = later.enter();
            let grads = backward(Tensor::from_dispatch(grad));
            settle(&device);
            grads
        };
        let backward = Deferred(Arc::new(Mutex::new(Some(Box::new(backward)))));
        // A node has a fixed number of parents, so the first stands in for absent operands.
        let mut operands = self.operands.into_iter();
        let [a, b, c, d] =
            [(); OPERANDS].map(|()| operands.next().flatten().unwrap_or_else(|| first.clone()));
        let output = output.into_dispatch();
        Tensor::from_dispatch(Dispatch::attach(backward, output, a, b, c, d))
    }
}

type BackwardPass = Box<dyn FnOnce(DispatchTensor) -> Grads + Send>;

/// A backward pass in the form that Burn can keep.
#[derive(Clone)]
struct Deferred(Arc<Mutex<Option<BackwardPass>>>);

impl fmt::Debug for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Deferred")
    }
}

// On Flex these operations only run in tests, as a stand-in for a GPU.
#[backend_extension(Flex, Cube: cfg(feature = "accelerated"), Autodiff)]
trait Attach: Backend {
    /// `output`, as a function of the four operands.
    fn attach(
        _backward: Deferred,
        output: FloatTensor<Self>,
        _a: FloatTensor<Self>,
        _b: FloatTensor<Self>,
        _c: FloatTensor<Self>,
        _d: FloatTensor<Self>,
    ) -> FloatTensor<Self> {
        output
    }
}

impl Attach for Flex {}

#[cfg(feature = "accelerated")]
impl Attach for Cube {}

impl<B: Backend, C: CheckpointStrategy> Attach for Autodiff<B, C>
where
    DispatchTensor: DispatchKindConversion<B>,
{
    fn attach(
        backward: Deferred,
        output: FloatTensor<Self>,
        a: FloatTensor<Self>,
        b: FloatTensor<Self>,
        c: FloatTensor<Self>,
        d: FloatTensor<Self>,
    ) -> FloatTensor<Self> {
        let parents = [a, b, c, d].map(|operand| operand.node());
        let step = Backward::<B, OPERANDS>::prepare::<C>(Step, parents);
        match step.compute_bound().stateful() {
            OpsKind::Tracked(node) => node.finish(backward, output.into_primitive()),
            OpsKind::UnTracked(node) => node.finish(output.into_primitive()),
        }
    }
}

#[derive(Debug)]
struct Step;

impl<B: Backend> Backward<B, OPERANDS> for Step
where
    DispatchTensor: DispatchKindConversion<B>,
{
    type State = Deferred;

    fn backward(self, ops: Ops<Deferred, OPERANDS>, grads: &mut Gradients, _: &mut Checkpointer) {
        let pass = ops.state.0.lock().ok().and_then(|mut pass| pass.take());
        let pass = pass.expect("a graph is walked once");
        let grad = BackendTensor::Float(grads.consume::<B>(&ops.node));
        for (parent, grad) in ops
            .parents
            .iter()
            .zip(pass(DispatchTensor::from_backend(grad)))
        {
            if let (Some(parent), Some(grad)) = (parent, grad) {
                let grad =
                    DispatchTensor::try_into_backend(grad).expect("it is on the same device");
                let flatten = |grad: FloatTensor<B>| {
                    let len = burn::backend::TensorMetadata::shape(&grad).num_elements();
                    let row = BackendTensor::Float(B::float_reshape(grad, [len].into()));
                    Floats::new(Tensor::<1>::from_dispatch(DispatchTensor::from_backend(
                        row,
                    )))
                };
                if let Some(grad) = claim(parent.id, grad.float(), flatten) {
                    grads.register::<B>(parent.id, grad);
                }
            }
        }
    }
}

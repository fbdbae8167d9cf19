//! The one bridge to Burn's autodiff, to which a whole graph is one operation.
//!
//! A node of Burn's has a fixed number of parents and one output. So a chain of empty nodes gathers
//! the parents, and several outputs are children of the node that runs the backward pass.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use burn::backend::autodiff::NodeId;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, NodeGuard, Ops, OpsKind};
use burn::backend::ops::FloatTensorOps;
use burn::backend::tensor::FloatTensor;
use burn::backend::{
    Autodiff, AutodiffBackend, Backend, BackendTensor, Dispatch, DispatchAutodiffContext,
    DispatchDevice, DispatchKindConversion, DispatchTensor, DispatchTensorKind, Flex,
    TensorMetadata,
};
use burn::tensor::{FloatDType, Shape, Tensor};

use super::ir::Graph;
use super::op::Op;
use crate::parallel::claim;
use crate::state::Floats;

const PARENTS: usize = 8;

/// From the outputs' gradients to each leaf's, which it hands over as soon as that is complete.
pub(super) type BackwardPass =
    Box<dyn FnOnce(Vec<Option<DispatchTensor>>, &mut dyn FnMut(usize, DispatchTensor)) + Send>;

/// The node of `tensor`, if a gradient is wanted for it.
fn node(tensor: &DispatchTensor) -> Option<NodeGuard> {
    fn of<B: Backend>(tensor: &BackendTensor<B>) -> Option<NodeGuard> {
        let tensor = tensor.as_autodiff();
        tensor.is_tracked().then(|| tensor.node())
    }
    let DispatchTensorKind::Autodiff(inner) = &tensor.kind else {
        return None;
    };
    match &**inner {
        DispatchTensorKind::Flex(tensor) => of(tensor),
        #[cfg(feature = "gpu")]
        DispatchTensorKind::Cube(tensor) => of(tensor),
        _ => panic!("Flashover's layers do not run on this back end of Burn's"),
    }
}

pub(super) fn is_tracked(tensor: &DispatchTensor) -> bool {
    node(tensor).is_some()
}

pub(super) fn without_autodiff(tensor: DispatchTensor) -> DispatchTensor {
    match (tensor.autodiff, tensor.dtype().is_float()) {
        (DispatchAutodiffContext::Disabled, _) => tensor,
        (_, true) => Dispatch::inner(tensor),
        (_, false) => Dispatch::int_inner(tensor),
    }
}

/// A leaf that wants a gradient.
struct Parent {
    id: NodeId,
    /// Unless it is a parameter, Burn goes on from it, and needs at least zeros of this shape.
    needs_zeros: Option<Shape>,
}

/// What ties a graph's leaves to Burn's graph.
#[derive(Default)]
pub(super) struct Operands {
    guards: Vec<NodeGuard>,
    /// By the number of the leaf.
    parents: Vec<Option<Parent>>,
    context: DispatchAutodiffContext,
}

impl Operands {
    /// With the bare tensors of those `leaves` that `graph` has.
    pub(super) fn detach(
        graph: &Graph,
        leaves: Vec<DispatchTensor>,
    ) -> (Self, Vec<Option<DispatchTensor>>) {
        let mut is_used = vec![false; leaves.len()];
        for node in &graph.nodes {
            if let Op::Leaf(leaf) = node.op {
                is_used[leaf] = true;
            }
        }
        let (mut operands, mut bare) = (Self::default(), Vec::with_capacity(leaves.len()));
        for (tensor, is_used) in leaves.into_iter().zip(is_used) {
            let guard = node(&tensor).filter(|_| is_used);
            operands.parents.push(guard.as_ref().map(|guard| Parent {
                id: guard.id(),
                needs_zeros: (!Dispatch::float_is_require_grad(&tensor)).then(|| tensor.shape()),
            }));
            operands.guards.extend(guard);
            operands.context = operands.context.merge(tensor.autodiff);
            bare.push(is_used.then(|| without_autodiff(tensor)));
        }
        (operands, bare)
    }

    /// `outputs` as functions of the leaves, if they are `tracked`.
    pub(super) fn attach(
        self,
        outputs: Vec<DispatchTensor>,
        tracked: &[bool],
        backward: BackwardPass,
    ) -> Vec<DispatchTensor> {
        // Burn's own layers tell training from inference by their input's device.
        if self.context == DispatchAutodiffContext::Disabled {
            return outputs;
        }
        #[cfg(feature = "gpu")]
        if let DispatchTensorKind::Cube(_) = outputs[0].kind {
            return self.attach_on::<burn::backend::Cube>(outputs, tracked, backward);
        }
        self.attach_on::<Flex>(outputs, tracked, backward)
    }

    fn attach_on<B: Backend>(
        self,
        outputs: Vec<DispatchTensor>,
        tracked: &[bool],
        backward: BackwardPass,
    ) -> Vec<DispatchTensor>
    where
        DispatchTensor: DispatchKindConversion<B> + DispatchKindConversion<Autodiff<B>>,
    {
        let Some(first) = tracked.iter().position(|&it| it) else {
            let outputs = outputs.into_iter();
            return outputs.map(|it| untracked(it, self.context)).collect();
        };
        let pass = Arc::new(Mutex::new(PendingBackward {
            seeds: outputs.iter().map(|_| None).collect(),
            backward: Some(backward),
            parents: self.parents,
            device: outputs[first].device(),
        }));
        let step = |seed, runs| BurnNode {
            pass: pass.clone(),
            seed,
            runs,
        };
        // The nodes that only hold the graph together need some tensor too.
        let placeholder = primitive::<B>(outputs[first].clone());
        let mut guards = self.guards;
        while guards.len() > PARENTS {
            let parents = guards.split_off(guards.len() - PARENTS);
            guards.push(
                step(None, false)
                    .node::<B>(parents, placeholder.clone())
                    .node(),
            );
        }
        let is_single = tracked.iter().filter(|&&it| it).count() == 1;
        let runner = step(is_single.then_some(first), true).node::<B>(guards, placeholder);
        let outputs = outputs.into_iter().enumerate().map(|(index, output)| {
            let output = match (tracked[index], is_single) {
                (false, _) => return untracked(output, self.context),
                (true, true) => runner.clone(),
                (true, false) => {
                    step(Some(index), false).node::<B>(vec![runner.node()], primitive::<B>(output))
                }
            };
            let mut output = dispatch::<Autodiff<B>>(output);
            output.autodiff = self.context;
            output
        });
        outputs.collect()
    }
}

fn untracked(tensor: DispatchTensor, context: DispatchAutodiffContext) -> DispatchTensor {
    if !tensor.dtype().is_float() {
        return tensor;
    }
    let mut tensor = Dispatch::from_inner(tensor);
    tensor.autodiff = context;
    tensor
}

fn primitive<B: Backend>(tensor: DispatchTensor) -> FloatTensor<B>
where
    DispatchTensor: DispatchKindConversion<B>,
{
    let tensor = DispatchTensor::try_into_backend(tensor);
    tensor.expect("a graph runs on one device").float()
}

fn dispatch<B: Backend>(tensor: FloatTensor<B>) -> DispatchTensor
where
    DispatchTensor: DispatchKindConversion<B>,
{
    DispatchTensor::from_backend(BackendTensor::Float(tensor))
}

/// What a graph's nodes in Burn's graph share until its backward pass runs.
struct PendingBackward {
    /// The gradients of the outputs that the loss depends on.
    seeds: Vec<Option<DispatchTensor>>,
    backward: Option<BackwardPass>,
    parents: Vec<Option<Parent>>,
    device: DispatchDevice,
}

struct BurnNode {
    pass: Arc<Mutex<PendingBackward>>,
    /// The output that this node is.
    seed: Option<usize>,
    /// Whether this node runs the pass. Its children have stored their seeds by then.
    runs: bool,
}

impl fmt::Debug for BurnNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Graph")
    }
}

impl BurnNode {
    /// A node with at most [`PARENTS`], all of which are tracked.
    fn node<B: Backend>(
        self,
        parents: Vec<NodeGuard>,
        output: FloatTensor<B>,
    ) -> FloatTensor<Autodiff<B>>
    where
        DispatchTensor: DispatchKindConversion<B>,
    {
        // Burn drops parents that are not tracked.
        let filler = Autodiff::<B>::from_inner(output.clone());
        let mut parents = parents.into_iter();
        let parents = [(); PARENTS].map(|()| parents.next().unwrap_or_else(|| filler.node()));
        let step = Backward::<B, PARENTS>::prepare::<NoCheckpointing>(self, parents);
        match step.compute_bound().stateful() {
            OpsKind::Tracked(node) => node.finish((), output),
            OpsKind::UnTracked(node) => node.finish(output),
        }
    }

    fn pass(&self) -> MutexGuard<'_, PendingBackward> {
        self.pass.lock().expect("a graph is walked once")
    }
}

impl<B: Backend> Backward<B, PARENTS> for BurnNode
where
    DispatchTensor: DispatchKindConversion<B>,
{
    type State = ();

    fn backward(self, ops: Ops<(), PARENTS>, grads: &mut Gradients, _: &mut Checkpointer) {
        let mut pass = self.pass();
        if let Some(output) = self.seed {
            pass.seeds[output] = Some(dispatch::<B>(grads.consume::<B>(&ops.node)));
        }
        let Some(backward) = pass.backward.take_if(|_| self.runs) else {
            return;
        };
        let (seeds, mut parents) = (pass.seeds.split_off(0), pass.parents.split_off(0));
        backward(seeds, &mut |leaf, grad| {
            let parent = parents[leaf].take().expect("the leaf wants one gradient");
            if let Some(grad) = claim(parent.id, grad, flatten) {
                grads.register::<B>(parent.id, primitive::<B>(grad));
            }
        });
        for Parent { id, needs_zeros } in parents.into_iter().flatten() {
            if let Some(shape) = needs_zeros {
                let zeros = Dispatch::float_zeros(shape, &pass.device, FloatDType::F32);
                grads.register::<B>(id, primitive::<B>(zeros));
            }
        }
    }
}

fn flatten(grad: DispatchTensor) -> Floats {
    let shape = grad.shape().flatten();
    let row = Dispatch::float_reshape(grad, shape);
    Floats::new(Tensor::<1>::from_dispatch(row))
}

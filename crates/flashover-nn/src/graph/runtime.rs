//! Walks a plan forwards and backwards, and holds each tensor for as long as the plan says.

use burn::backend::DispatchTensor;
use burn::tensor::{Device, Shape};
use flashover_profile as profile;

use super::cost;
use super::ir::{Graph, Id, Node};
use super::op::{INPUT, Op};
use super::passes::Plan;
use crate::profile::synchronize;

/// Runs single nodes on one kind of device.
pub(super) trait Executor: Sized + 'static {
    type Tensor: Clone;
    /// An activation as it waits for the backward pass.
    type Kept: Clone + Send;
    type Grad: Send;

    /// That of a GPU, which the profiler waits for.
    fn gpu(&self) -> Option<Device>;

    fn load(tensor: DispatchTensor) -> Self::Tensor;
    fn unload(tensor: Self::Tensor) -> DispatchTensor;
    fn load_grad(grad: DispatchTensor) -> Self::Grad;
    fn unload_grad(grad: Self::Grad) -> DispatchTensor;

    fn keep(&self, tensor: &Self::Tensor) -> Self::Kept;
    fn add_grads(sum: Self::Grad, term: Self::Grad) -> Self::Grad;

    /// The node's output, and its backward pass.
    fn forward(&self, call: Call<Self>) -> (Self::Tensor, Gradient<Self>);
}

/// From the gradient of a node's output to those of its operands, by their places.
pub(super) type Gradient<E> =
    Box<dyn FnOnce(Upstream<E>) -> Vec<Option<<E as Executor>::Grad>> + Send>;

/// A node with its operands. One that no later node reads is the only handle to its memory.
pub(super) struct Call<'a, E: Executor> {
    pub graph: &'a Graph,
    pub node: &'a Node,
    pub operands: Vec<Option<E::Tensor>>,
}

impl<E: Executor> Call<'_, E> {
    pub(super) fn shape(&self, place: usize) -> &Shape {
        &self.graph[self.node.operand(place)].shape
    }

    /// Whether the operand at `place` needs a gradient.
    pub(super) fn wants(&self, place: usize) -> bool {
        self.node.wants(self.graph, place)
    }

    pub(super) fn take_operand(&mut self, place: usize) -> Option<E::Tensor> {
        self.operands.get_mut(place)?.take()
    }
}

/// What a node's backward pass gets.
pub(super) struct Upstream<'a, E: Executor> {
    pub grad: E::Grad,
    /// Each of these is there if [`Op::gradient_reads`] it.
    pub input: Option<E::Kept>,
    pub output: Option<E::Kept>,
    /// The input's gradient from its other readers. A node may take it, and add its own in place.
    pub sum: &'a mut Option<E::Grad>,
}

/// All that the backward pass needs.
pub(super) struct Tape<E: Executor> {
    plan: Plan,
    kept: Vec<Option<E::Kept>>,
    gradients: Vec<Option<(Gradient<E>, profile::Backward)>>,
    gpu: Option<Device>,
}

/// The outputs of `plan`, given the tensors of its `leaves`.
pub(super) fn forward<E: Executor>(
    executor: &E,
    plan: Plan,
    mut leaves: Vec<Option<DispatchTensor>>,
) -> (Vec<DispatchTensor>, Tape<E>) {
    let (graph, memory, gpu) = (&plan.graph, &plan.memory, executor.gpu());
    let mut values: Vec<Option<E::Tensor>> = Vec::with_capacity(graph.nodes.len());
    let (mut kept, mut gradients) = (Vec::new(), Vec::new());
    for (id, node) in graph.nodes.iter().enumerate() {
        let _module = cost::enter_module(node);
        let (value, gradient) = if let Op::Leaf(leaf) = node.op {
            (E::load(leaves[leaf].take().expect("it is used")), None)
        } else {
            let operands = node.inputs.iter().map(|it| values[(*it)?].clone());
            let operands = operands.collect();
            for operand in node.operands().filter(|&it| memory.last_reader[it] == id) {
                values[operand] = None;
            }
            gpu.iter().for_each(synchronize);
            let span = profile::op(|| cost::describe(graph, node));
            let (value, gradient) = executor.forward(Call {
                graph,
                node,
                operands,
            });
            gpu.iter().for_each(synchronize);
            (value, node.needs_grad.then(|| (gradient, span.backward())))
        };
        kept.push(memory.kept_until[id].map(|_| executor.keep(&value)));
        values.push(Some(value));
        gradients.push(gradient);
    }
    let output = |&id: &Id| E::unload(values[id].clone().expect("outputs are never freed"));
    let outputs = graph.outputs.iter().map(output).collect();
    let tape = Tape {
        plan,
        kept,
        gradients,
        gpu,
    };
    (outputs, tape)
}

impl<E: Executor> Tape<E> {
    /// `seeds` are the outputs' gradients. `deliver` gets each leaf's number and gradient as soon
    /// as that is complete, so that it can leave for other replicas while the pass goes on.
    pub(super) fn backward(
        mut self,
        seeds: Vec<Option<DispatchTensor>>,
        deliver: &mut dyn FnMut(usize, DispatchTensor),
    ) {
        let (graph, memory) = (&self.plan.graph, &self.plan.memory);
        let mut sums: Vec<Option<E::Grad>> = graph.ids().map(|_| None).collect();
        for (&id, seed) in graph.outputs.iter().zip(seeds) {
            add::<E>(&graph[id], &mut sums[id], seed.map(E::load_grad));
        }
        for step in &self.plan.backward {
            let node = &graph[step.node];
            if let Op::Leaf(leaf) = node.op {
                if let Some(grad) = sums[step.node].take() {
                    deliver(leaf, E::unload_grad(grad));
                }
                continue;
            }
            let buffers = [step.input, step.output].map(|it| Some(memory.buffer[it?]));
            let [input, output] = buffers.map(|it| self.kept[it?].clone());
            for buffer in buffers.into_iter().flatten() {
                self.kept[buffer].take_if(|_| memory.kept_until[buffer] == Some(step.node));
            }
            let gradient = self.gradients[step.node].take();
            let Some((grad, (gradient, span))) = sums[step.node].take().zip(gradient) else {
                continue;
            };
            self.gpu.iter().for_each(synchronize);
            let (span, mut nothing) = (span.enter(), None);
            let grads = gradient(Upstream {
                grad,
                input,
                output,
                sum: node.input(INPUT).map_or(&mut nothing, |id| &mut sums[id]),
            });
            self.gpu.iter().for_each(synchronize);
            drop(span);
            let _module = cost::enter_module(node);
            for (operand, grad) in node.inputs.iter().zip(grads) {
                if let Some(id) = operand.filter(|&id| graph[id].needs_grad) {
                    add::<E>(&graph[id], &mut sums[id], grad);
                }
            }
        }
    }
}

fn add<E: Executor>(value: &Node, sum: &mut Option<E::Grad>, term: Option<E::Grad>) {
    *sum = match (sum.take(), term) {
        (Some(sum), Some(term)) => {
            let _span = profile::op(|| cost::describe_sum(value));
            Some(E::add_grads(sum, term))
        }
        (sum, term) => sum.or(term),
    };
}

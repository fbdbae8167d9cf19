//! From a plan to a program, with the places where the graph's tensors enter and leave it.

use std::sync::Arc;

use flashover_cuda::node::Type;
use flashover_cuda::{Builder, Card, Program, Result, Slot};

use super::lower::Lowering;
use super::programs::Mode;
use crate::graph::ir::Id;
use crate::graph::op::Op;
use crate::graph::passes::Plan;

pub(super) struct Compiled {
    pub program: Arc<Program>,
    /// Each with its number in the trace.
    pub leaves: Vec<(usize, Slot)>,
    pub statistics: Vec<RunningStatistics>,
    pub outputs: Vec<Slot>,
    /// Where each node's instructions end, and where all of the forward pass does.
    pub ends: Vec<usize>,
    pub forward_end: usize,
    /// The gradients of those outputs that have one.
    pub seeds: Vec<Option<Slot>>,
    pub backward: Vec<Step>,
}

/// A batch norm's mean and variance, before and after the forward pass.
pub(super) struct RunningStatistics {
    /// Its first place among the graph's norms.
    pub norm: usize,
    pub old: [Slot; 2],
    pub new: [Slot; 2],
    /// How many batches it measures. A model may apply one layer twice.
    pub updates: i32,
}

/// A step of the plan's backward pass.
pub(super) struct Step {
    pub node: Id,
    pub end: usize,
    /// What a leaf hands over.
    pub grad: Option<Slot>,
}

pub(super) fn compile(card: &Card, plan: &Plan, mode: &Mode) -> Result<Compiled> {
    let graph = &plan.graph;
    let mut builder = Builder::new(card, mode.precision.on_card());
    builder.always_fuses = mode.always_fuses;
    let mut lowering = Lowering::new(builder, graph, mode);
    let (mut leaves, mut depths, mut ends) = (Vec::new(), Vec::new(), Vec::new());
    for id in graph.ids() {
        depths.push(lowering.builder.depth());
        let slot = lowering.add(id);
        ends.push(lowering.builder.position());
        if let Op::Leaf(leaf) = graph[id].op {
            leaves.push((leaf, slot));
        }
    }
    let (mut builder, slots, mut statistics) = lowering.finish();
    let outputs = graph.outputs.iter().map(|&id| builder.output(slots[id]));
    let outputs = outputs.collect();
    for layer in &mut statistics {
        layer.new = layer.new.map(|slot| builder.output(slot));
    }
    let forward_end = builder.position();

    let mut seed = |id: Id| {
        let seed = builder.input(Type::F32, graph[id].shape.num_elements());
        builder.add_grad(slots[id], seed);
        seed
    };
    let seeds = graph.outputs.iter();
    let seeds = seeds
        .map(|&id| graph[id].needs_grad.then(|| seed(id)))
        .collect();
    let backward = plan.backward.iter().map(|step| {
        let (node, mut grad) = (step.node, None);
        match graph[node].op {
            Op::Leaf(_) => grad = builder.take_grad(slots[node]).map(|it| builder.output(it)),
            _ => builder.backward_to(depths[node]),
        }
        let end = builder.position();
        Step { node, end, grad }
    });
    let backward = backward.collect();
    Ok(Compiled {
        program: builder.finish()?,
        leaves,
        statistics,
        outputs,
        ends,
        forward_end,
        seeds,
        backward,
    })
}

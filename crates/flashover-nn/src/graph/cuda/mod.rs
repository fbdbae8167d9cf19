//! Runs a plan on one of NVIDIA's cards. Each form of graph becomes a program once.

mod compile;
mod lower;
mod programs;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use burn::backend::DispatchTensor;
use burn::tensor::{Device, Tensor};
use flashover_cuda::{Array, Run};
use flashover_profile as profile;

use super::autodiff::BackwardPass;
use super::cost;
use super::ir::Graph;
use super::op::Op;
use super::passes::Plan;
use crate::device::cuda::{Card, OrFault};
use crate::parallel::CardSums;
use crate::precision::Precision;
use crate::profile::synchronize;
use compile::{Compiled, Step};
use programs::Mode;
pub(crate) use programs::Programs;

/// With other replicas, the backward pass is queued in pieces that each finish about so many
/// values of gradients, and those leave while the next piece runs.
const PIECE: usize = 1 << 20;

pub(super) struct Cuda {
    pub card: Card,
    pub precision: Precision,
    pub has_replicas: bool,
    /// If batch norms measure all replicas' batches as one.
    pub joint: Option<CardSums>,
}

/// A run of a program, with the way to sum over replicas.
struct Running {
    run: Run,
    joint: Option<CardSums>,
}

impl Running {
    fn advance(&mut self, end: usize) {
        let sum = |array: &Array| self.joint.as_ref().expect("it sums").sum(array);
        self.run.advance(end, &sum).or_fault();
    }

    /// Under the profiler, an op's span is the time that the card spends on it.
    fn advance_alone<Span>(&mut self, end: usize, start: impl FnOnce() -> Span) -> Span {
        synchronize(&Device::flex());
        let span = start();
        self.advance(end);
        synchronize(&Device::flex());
        span
    }
}

impl Cuda {
    /// The outputs of `plan` given the tensors of its `leaves`, and its backward pass.
    pub(super) fn forward(
        self,
        plan: Plan,
        mut leaves: Vec<Option<DispatchTensor>>,
    ) -> (Vec<DispatchTensor>, BackwardPass) {
        let (card, graph) = (&self.card, &plan.graph);
        card.forget_dropped();
        let compiled = Programs::get(card, &plan, Mode::new(graph, &self));
        let mut run = Run::new(&compiled.program).or_fault();
        for &(leaf, slot) in &compiled.leaves {
            run.give(slot, card.array(leaves[leaf].take().expect("it is used")));
        }
        let norms = programs::norms(graph);
        for running in &compiled.statistics {
            let statistics = &norms[running.norm].statistics;
            for (slot, buffer) in running
                .old
                .into_iter()
                .zip([&statistics.mean, &statistics.variance])
            {
                run.give(slot, card.array(buffer.get().into_dispatch()));
            }
        }

        let mut running = Running {
            run,
            joint: self.joint.clone(),
        };
        let mut spans = Vec::new();
        if profile::is_recording() {
            for (node, &end) in graph.nodes.iter().zip(&compiled.ends) {
                let (_module, describe) =
                    (cost::enter_module(node), || cost::describe(graph, node));
                let runs = !matches!(node.op, Op::Leaf(_));
                let span = runs.then(|| running.advance_alone(end, || profile::op(describe)));
                spans.push(span.map(|span| span.backward()));
            }
        }
        running.advance(compiled.forward_end);

        for layer in compiled.statistics.iter().filter(|it| it.updates > 0) {
            let statistics = &norms[layer.norm].statistics;
            for (slot, buffer) in layer
                .new
                .into_iter()
                .zip([&statistics.mean, &statistics.variance])
            {
                buffer.update(|old| {
                    Tensor::from_dispatch(card.tensor(running.run.take(slot), old.shape()))
                });
            }
            statistics.batches.update(|count| count + layer.updates);
        }
        let outputs = graph.outputs.iter().zip(&compiled.outputs);
        let outputs = outputs
            .map(|(&id, &slot)| card.tensor(running.run.take(slot), graph[id].shape.clone()));
        let outputs = outputs.collect();
        let tape = Tape {
            cuda: self,
            graph: plan.graph,
            compiled,
            running,
            spans,
        };
        (
            outputs,
            Box::new(|seeds, deliver| tape.backward(seeds, deliver)),
        )
    }
}

/// All that the backward pass needs. The run's arena holds what the forward pass has kept.
struct Tape {
    cuda: Cuda,
    graph: Graph,
    compiled: Arc<Compiled>,
    running: Running,
    /// For each node, if the profiler records them.
    spans: Vec<Option<profile::Backward>>,
}

impl Tape {
    fn backward(
        mut self,
        seeds: Vec<Option<DispatchTensor>>,
        deliver: &mut dyn FnMut(usize, DispatchTensor),
    ) {
        let (card, graph, running) = (&self.cuda.card, &self.graph, &mut self.running);
        let seeded = graph.outputs.iter().zip(&seeds).filter(|it| it.1.is_some());
        // A program computes all gradients, but a parameter that the loss does not depend on must
        // get none, or it would decay.
        let is_reached = graph.reached_from(seeded.map(|it| *it.0));
        for ((seed, slot), &id) in seeds
            .into_iter()
            .zip(&self.compiled.seeds)
            .zip(&graph.outputs)
        {
            let zeros = || Tensor::<1>::zeros([graph[id].shape.num_elements()], &Device::flex());
            if let Some(slot) = *slot {
                let seed = seed.unwrap_or_else(|| zeros().into_dispatch());
                running.run.give(slot, card.array(seed));
            }
        }
        let (mut ready, mut values) = (Vec::new(), 0);
        let steps = &self.compiled.backward;
        for (index, &Step { node, end, grad }) in steps.iter().enumerate() {
            if let Some(span) = self.spans.get_mut(node).and_then(Option::take) {
                drop(running.advance_alone(end, || span.enter()));
            }
            if let Some(grad) = grad {
                values += graph[node].shape.num_elements();
                ready.extend(is_reached[node].then_some((node, grad)));
            }
            if index + 1 == steps.len() || (self.cuda.has_replicas && values >= PIECE) {
                running.advance(end);
                values = 0;
                for (node, grad) in ready.drain(..) {
                    let Op::Leaf(leaf) = graph[node].op else {
                        unreachable!("only a leaf hands its gradient over")
                    };
                    deliver(
                        leaf,
                        card.tensor(running.run.take(grad), graph[node].shape.clone()),
                    );
                }
            }
        }
    }
}

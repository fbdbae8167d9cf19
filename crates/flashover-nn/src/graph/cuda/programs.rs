//! The programs that a card has, each for one form of graph.

use std::collections::HashMap;
use std::sync::Arc;

use super::Cuda;
use super::compile::{Compiled, compile};
use crate::device::cuda::{Card, OrFault};
use crate::graph::ir::{Graph, Node};
use crate::graph::op::{BatchNorm, Op, Output};
use crate::graph::passes::Plan;
use crate::precision::Precision;

/// Enough for a model of eager layers, in training and in evaluation.
const MOST: usize = 1024;

/// What shapes a program besides its graph's form.
#[derive(PartialEq)]
pub(super) struct Mode {
    pub precision: Precision,
    pub always_fuses: bool,
    /// If batch norms measure all replicas' batches, whether this one's is among them.
    pub contributes: Option<bool>,
    /// For each of the [`norms`]: the first that is the same layer, its momentum and its epsilon.
    pub norms: Vec<(usize, [f64; 2])>,
}

impl Mode {
    pub(super) fn new(graph: &Graph, executor: &Cuda) -> Self {
        let mut firsts = HashMap::new();
        let describe = |(index, norm): (usize, &BatchNorm)| {
            let statistics = &norm.statistics;
            let first = *firsts.entry(statistics.mean.address()).or_insert(index);
            (first, [statistics.momentum, statistics.epsilon])
        };
        Self {
            precision: executor.precision,
            always_fuses: executor.card.always_fuses,
            contributes: executor.joint.as_ref().map(|it| it.contributes),
            norms: norms(graph).into_iter().enumerate().map(describe).collect(),
        }
    }
}

/// Every batch norm of `graph`, in the order in which they run.
pub(super) fn norms(graph: &Graph) -> Vec<&BatchNorm> {
    let ops = graph.nodes.iter().map(|node| &node.op);
    let each = ops.flat_map(|op| match op {
        Op::Conv(conv) => match &conv.output {
            Output::Folded(norm) | Output::Expanded(norm) => [conv.input_norm.as_ref(), Some(norm)],
            Output::Plain | Output::BeforeNorm { .. } => [conv.input_norm.as_ref(), None],
        },
        Op::Pool(pool) => [pool.input_norm.as_ref(), None],
        Op::BatchNorm(norm) => [Some(norm), None],
        _ => [None; 2],
    });
    each.flatten().collect()
}

/// An LRU cache, with the most recent last.
#[derive(Default)]
pub(crate) struct Programs(Vec<(Graph, Mode, Arc<Compiled>)>);

impl Programs {
    pub(super) fn get(card: &Card, plan: &Plan, mode: Mode) -> Arc<Compiled> {
        let Self(all) = &mut *card.programs();
        let fits =
            |(graph, known, _): &(_, Mode, _)| is_alike(graph, &plan.graph) && *known == mode;
        let entry = match all.iter().rposition(fits) {
            Some(index) => all.remove(index),
            None => {
                let compiled = compile(card.memory(), plan, &mode).or_fault();
                (plan.graph.clone(), mode, Arc::new(compiled))
            }
        };
        let compiled = entry.2.clone();
        all.push(entry);
        if all.len() > MOST {
            all.remove(0);
        }
        compiled
    }
}

fn is_alike(a: &Graph, b: &Graph) -> bool {
    let is_same = |(a, b): (&Node, &Node)| {
        (&a.op, &a.inputs, &a.shape, a.dtype, a.needs_grad)
            == (&b.op, &b.inputs, &b.shape, b.dtype, b.needs_grad)
    };
    (a.nodes.len(), &a.outputs) == (b.nodes.len(), &b.outputs)
        && a.nodes.iter().zip(&b.nodes).all(is_same)
}

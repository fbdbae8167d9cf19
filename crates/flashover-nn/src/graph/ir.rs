//! The typed graph that tracing gives, and that the passes rewrite.

use std::panic::Location;

use burn::module::ParamId;
use burn::tensor::{DType, Shape};

use super::op::Op;

/// A node, and the one value that it gives.
pub(crate) type Id = usize;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub op: Op,
    /// By the places in [`op`](super::op). They come earlier in the graph.
    pub inputs: Vec<Option<Id>>,
    pub shape: Shape,
    /// That of its gradient too.
    pub dtype: DType,
    pub needs_grad: bool,
    /// The first and the last parameter of the module that it belongs to, which give its path.
    pub module: Option<[ParamId; 2]>,
    /// The line of the model that recorded it.
    pub location: &'static Location<'static>,
}

impl Node {
    pub(crate) fn input(&self, place: usize) -> Option<Id> {
        self.inputs.get(place).copied().flatten()
    }

    /// The operand at a `place` that the operation always fills.
    pub(crate) fn operand(&self, place: usize) -> Id {
        self.input(place).expect("the operation has this operand")
    }

    pub(crate) fn set_input(&mut self, place: usize, value: Option<Id>) {
        if self.inputs.len() <= place {
            self.inputs.resize(place + 1, None);
        }
        self.inputs[place] = value;
    }

    pub(crate) fn operands(&self) -> impl Iterator<Item = Id> {
        self.inputs.iter().flatten().copied()
    }

    /// Whether it has an operand at `place` that needs a gradient.
    pub(crate) fn wants(&self, graph: &Graph, place: usize) -> bool {
        self.input(place).is_some_and(|id| graph[id].needs_grad)
    }
}

/// Nodes in an order that they can run in.
#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    pub outputs: Vec<Id>,
}

impl std::ops::Index<Id> for Graph {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id]
    }
}

impl std::ops::IndexMut<Id> for Graph {
    fn index_mut(&mut self, id: Id) -> &mut Node {
        &mut self.nodes[id]
    }
}

impl Graph {
    pub(crate) fn push(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub(crate) fn ids(&self) -> std::ops::Range<Id> {
        0..self.nodes.len()
    }

    /// How often each value is an operand or an output.
    pub(crate) fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.nodes.len()];
        let operands = self.nodes.iter().flat_map(Node::operands);
        for id in operands.chain(self.outputs.iter().copied()) {
            uses[id] += 1;
        }
        uses
    }

    /// For each node, whether any of `outputs` depends on it.
    pub(crate) fn reached_from(&self, outputs: impl Iterator<Item = Id>) -> Vec<bool> {
        let mut is_reached = vec![false; self.nodes.len()];
        outputs.for_each(|id| is_reached[id] = true);
        for id in self.ids().rev() {
            if is_reached[id] {
                self[id].operands().for_each(|it| is_reached[it] = true);
            }
        }
        is_reached
    }

    /// A new graph. `add` gets each node with its old id and its new operands, adds what is to
    /// stand for it, and returns that.
    pub(crate) fn rewrite(self, mut add: impl FnMut(&mut Graph, Id, Node) -> Id) -> Graph {
        let (mut graph, mut new_ids) = (Graph::default(), Vec::with_capacity(self.nodes.len()));
        graph.nodes.reserve(self.nodes.len());
        for (id, mut node) in self.nodes.into_iter().enumerate() {
            for operand in node.inputs.iter_mut().flatten() {
                *operand = new_ids[*operand];
            }
            new_ids.push(add(&mut graph, id, node));
        }
        graph.outputs = self.outputs.iter().map(|&id| new_ids[id]).collect();
        graph
    }
}

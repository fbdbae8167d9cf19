//! Grows a repeated concatenation inside one buffer, as DenseNet's blocks need it.
//!
//! Nothing is then copied twice, each channel's statistics are measured once, and the gradient
//! grows in one buffer too. Only a convolution that applies a norm can read the buffer's first
//! channels in place, so that is all that may read a concatenation before the last.

use crate::graph::ir::{Graph, Id, Node};
use crate::graph::op::{INPUT, Op};

pub(super) fn concatenate_in_place(graph: Graph) -> Graph {
    if !graph.nodes.iter().any(is_pair) {
        return graph;
    }
    let (uses, count) = (graph.uses(), graph.nodes.len());
    let (mut readers, mut measures) = (vec![0; count], vec![false; count]);
    let mut next: Vec<Option<Id>> = vec![None; count];
    for (id, node) in graph.nodes.iter().enumerate() {
        let Some(input) = node.input(INPUT) else {
            continue;
        };
        if let Op::Conv(conv) = &node.op
            && let Some(norm) = &conv.input_norm
        {
            readers[input] += 1;
            measures[input] |= norm.uses_batch;
        } else if is_pair(node) && readers[input] > 0 && readers[input] + 1 == uses[input] {
            next[input] = Some(id);
        }
    }

    // Each member of a chain gets the channels of the last, and whether any reader measures.
    let mut appends: Vec<Option<Op>> = vec![None; count];
    let mut is_first = vec![false; count];
    for first in graph.ids().filter(|&id| next[id].is_some()) {
        if appends[first].is_some() {
            continue;
        }
        let chain: Vec<_> = std::iter::successors(Some(first), |&id| next[id]).collect();
        let op = Op::Append {
            channels: graph[chain[chain.len() - 1]].shape[3],
            measures: chain.iter().any(|&id| measures[id]),
        };
        chain.iter().for_each(|&id| appends[id] = Some(op.clone()));
        is_first[first] = true;
    }
    graph.rewrite(|graph, id, node| match appends[id].take() {
        None => graph.push(node),
        Some(op) if is_first[id] => {
            let mut append = Node { op, ..node.clone() };
            append.inputs = vec![None, Some(graph.push(node))];
            graph.push(append)
        }
        Some(op) => graph.push(Node { op, ..node }),
    })
}

fn is_pair(node: &Node) -> bool {
    node.op == Op::Concat { axis: 3 } && node.inputs.len() == 2 && node.shape.rank() == 4
}

#[cfg(test)]
mod tests {
    use super::super::fuse::fuse;
    use super::super::testing::*;
    use super::*;

    #[test]
    fn a_dense_block_appends_to_one_buffer() {
        let graph = concatenate_in_place(fuse(trace(8, dense_block), CPU));
        assert_eq!(names(&graph), "append norm>conv append norm>conv append");
        let whole = Op::Append {
            channels: 16,
            measures: true,
        };
        assert_eq!(graph.nodes.iter().filter(|it| it.op == whole).count(), 3);
    }

    #[test]
    fn a_concatenation_that_anything_else_reads_is_copied() {
        let forward = |x| dense_layer(&x) + x.pad(3, [0, 4]);
        let graph = concatenate_in_place(fuse(trace(8, forward), CPU));
        assert_eq!(names(&graph), "norm>conv concat pad add");
    }
}

//! Drops what no output depends on.

use crate::graph::ir::{Graph, Node};
use crate::graph::op::Op;

/// The leaves come first afterwards, so that a pass may have any node read any leaf.
pub(in crate::graph) fn prune(graph: Graph) -> Graph {
    let is_live = graph.reached_from(graph.outputs.iter().copied());
    let is_leaf = |id: &usize| matches!(graph[*id].op, Op::Leaf(_));
    let live = graph.ids().filter(|&id| is_live[id]);
    let (mut order, others): (Vec<_>, Vec<_>) = live.partition(is_leaf);
    order.extend(others);
    let mut new_ids = vec![0; graph.nodes.len()];
    (0..).zip(&order).for_each(|(new, &old)| new_ids[old] = new);

    let mut old: Vec<_> = graph.nodes.into_iter().map(Some).collect();
    let renumbered = |mut node: Node| {
        (node.inputs.iter_mut().flatten()).for_each(|id| *id = new_ids[*id]);
        node
    };
    let nodes = order.iter().filter_map(|&id| old[id].take());
    Graph {
        nodes: nodes.map(renumbered).collect(),
        outputs: graph.outputs.iter().map(|&id| new_ids[id]).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::*;

    #[test]
    fn a_branch_without_an_output_goes_with_its_parameters() {
        let graph = trace(8, |x| {
            let _unused = x.apply(&conv(8, 8, 1));
            x.relu().apply(&norm(8))
        });
        assert_eq!(graph.nodes.len(), 5);
        assert_eq!(names(&graph), "activate norm");
    }
}

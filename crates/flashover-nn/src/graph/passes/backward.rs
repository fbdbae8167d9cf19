//! The order of the backward pass, and the activations that each of its steps reads.

use crate::graph::ir::{Graph, Id};
use crate::graph::op::{INPUT, Op, RESIDUAL, WEIGHT};

/// Takes the gradient of `node` back to its operands. For a leaf, hands its gradient over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::graph) struct Step {
    pub node: Id,
    pub input: Option<Id>,
    pub output: Option<Id>,
}

/// The nodes that need a gradient, from the last. A leaf follows at once on its last contribution.
pub(super) fn steps(graph: &Graph) -> Vec<Step> {
    let is_leaf = |id: Id| matches!(graph[id].op, Op::Leaf(_));
    let hand_over = |node| Step {
        node,
        input: None,
        output: None,
    };
    let mut waiting = graph.uses();
    graph.outputs.iter().for_each(|&id| waiting[id] -= 1);
    let tracked = || graph.ids().rev().filter(|&id| graph[id].needs_grad);
    let only_outputs = tracked().filter(|&id| is_leaf(id) && waiting[id] == 0);
    let mut steps: Vec<_> = only_outputs.map(hand_over).collect();
    for id in tracked().filter(|&id| !is_leaf(id)) {
        let node = &graph[id];
        let has_residual = node.input(RESIDUAL).is_some();
        let reads = (node.op).gradient_reads(node.wants(graph, WEIGHT), has_residual);
        steps.push(Step {
            node: id,
            input: node.input(INPUT).filter(|_| reads.input),
            output: reads.output.then_some(id),
        });
        for operand in node.operands() {
            waiting[operand] -= 1;
            if waiting[operand] == 0 && is_leaf(operand) && graph[operand].needs_grad {
                steps.push(hand_over(operand));
            }
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use burn::module::Module;

    use super::super::testing::*;
    use super::*;

    fn order(graph: &Graph) -> Vec<String> {
        let step = |step: Step| {
            let reads = [(step.input, "(input)"), (step.output, "(output)")];
            let reads = reads.map(|(id, text)| id.map_or("", |_| text));
            name(&graph[step.node]) + &reads.concat()
        };
        steps(graph).into_iter().map(step).collect()
    }

    #[test]
    fn a_weights_gradient_leaves_before_the_layers_below_it_run() {
        let graph = trace(8, |x| x.apply(&conv(8, 8, 1)).relu().apply(&conv(8, 8, 1)));
        assert_eq!(
            order(&graph),
            [
                "conv(input)",
                "leaf",
                "activate(output)",
                "conv(input)",
                "leaf"
            ]
        );
    }

    #[test]
    fn frozen_layers_keep_no_input_and_those_below_all_trained_ones_take_no_step() {
        let frozen = conv(8, 8, 1).freeze();
        let graph = trace(8, |x| x.apply(&frozen).apply(&conv(8, 8, 1)).apply(&frozen));
        assert_eq!(order(&graph), ["conv", "conv(input)", "leaf"]);
    }
}

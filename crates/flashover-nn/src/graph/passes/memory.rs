//! How long each value lives.
//!
//! A value goes to its last reader as the only handle to its memory, so that reader may write over
//! it. What the backward pass reads is kept once, however many steps read it.

use super::backward::Step;
use crate::graph::ir::{Graph, Id};
use crate::graph::op::{INPUT, Op};

/// Each list has an entry for each value.
pub(in crate::graph) struct Memory {
    /// In the forward pass. An output has none, and gets a number beyond the graph.
    pub last_reader: Vec<Id>,
    /// The value whose memory it lies in: itself, or the last of a chain of [`Op::Append`].
    pub buffer: Vec<Id>,
    /// For a buffer that the backward pass reads, the node of the last step that does.
    pub kept_until: Vec<Option<Id>>,
}

impl Memory {
    pub(super) fn new(graph: &Graph, backward: &[Step]) -> Self {
        let (mut last_reader, mut buffer) =
            (Vec::from_iter(graph.ids()), Vec::from_iter(graph.ids()));
        for (id, node) in graph.nodes.iter().enumerate() {
            node.operands().for_each(|it| last_reader[it] = id);
        }
        (graph.outputs.iter()).for_each(|&id| last_reader[id] = Id::MAX);
        for (id, node) in graph.nodes.iter().enumerate().rev() {
            if let (Op::Append { .. }, Some(earlier)) = (&node.op, node.input(INPUT)) {
                buffer[earlier] = buffer[id];
            }
        }
        let mut kept_until = vec![None; graph.nodes.len()];
        for step in backward {
            for value in [step.input, step.output].into_iter().flatten() {
                kept_until[buffer[value]] = Some(step.node);
            }
        }
        Self {
            last_reader,
            buffer,
            kept_until,
        }
    }
}

#[cfg(test)]
mod tests {
    use burn::module::Module;

    use super::super::Plan;
    use super::super::testing::*;
    use super::*;

    fn kept(plan: &Plan) -> Vec<String> {
        let kept = (plan.graph.ids()).filter(|&id| plan.memory.kept_until[id].is_some());
        kept.map(|id| name(&plan.graph[id])).collect()
    }

    #[test]
    fn a_shortcut_lives_until_its_sum_and_inference_keeps_nothing() {
        let conv = conv(8, 8, 1).valid();
        let plan = Plan::new(trace(8, |x| x.apply(&conv).relu() + x), CPU);
        let (sum, last_reader) = (plan.graph.outputs[0], &plan.memory.last_reader);
        assert_eq!([last_reader[0], last_reader[sum]], [sum, Id::MAX]);
        assert!(kept(&plan).is_empty());
    }

    #[test]
    fn an_activation_that_two_steps_read_is_kept_until_the_second() {
        let forward = |x: crate::graph::Value| x.apply(&conv(8, 8, 1)).relu().apply(&conv(8, 8, 1));
        let plan = Plan::new(trace(8, forward), CPU);
        assert_eq!(kept(&plan), ["leaf", "activate"]);
        let relu = plan.graph.outputs[0] - 1;
        assert_eq!(plan.memory.kept_until[relu], Some(relu));
    }

    #[test]
    fn a_dense_block_keeps_only_its_whole_buffer() {
        let plan = Plan::new(trace(8, dense_block), CPU);
        assert_eq!(kept(&plan), ["append"]);
        assert!(plan.memory.kept_until[plan.graph.outputs[0]].is_some());
    }
}

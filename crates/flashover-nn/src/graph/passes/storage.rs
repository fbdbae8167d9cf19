//! Under `bf16-mixed`, keeps activations in bf16 from one operation to the next.
//!
//! A convolution before a norm rounds its input. Convolutions, norms and sliding pools give their
//! output the type of their input. Whatever else reads such a value, and any user, gets f32.

use std::collections::HashMap;

use burn::tensor::DType;

use crate::graph::ir::{Graph, Id, Node};
use crate::graph::op::{INPUT, Op, Output, PoolWindows, RESIDUAL, WEIGHT};

pub(super) fn store_in_bf16(graph: Graph) -> Graph {
    let mut casts = Casts::default();
    let mut graph = graph.rewrite(|graph, _, mut node| {
        let of_input = node.input(INPUT).map_or(DType::F32, |id| graph[id].dtype);
        let (dtype, activations): (_, &[usize]) = match &node.op {
            Op::Leaf(_) => return graph.push(node),
            Op::Conv(conv) if conv.output != Output::Plain && conv.input_norm.is_none() => {
                (DType::BF16, &[INPUT, RESIDUAL])
            }
            Op::Conv(_) | Op::BatchNorm(_) => (of_input, &[INPUT, RESIDUAL]),
            Op::Pool(pool) if matches!(pool.windows, PoolWindows::Sliding(_)) => {
                (of_input, &[INPUT])
            }
            Op::Append { .. } => (DType::BF16, &[INPUT, WEIGHT]),
            _ => (DType::F32, &[]),
        };
        for place in 0..node.inputs.len() {
            let is_stored = activations.contains(&place);
            let wanted = if is_stored { dtype } else { DType::F32 };
            node.inputs[place] = node.inputs[place].map(|id| casts.to(wanted, id, &node, graph));
        }
        graph.push(Node { dtype, ..node })
    });
    for index in 0..graph.outputs.len() {
        let output = graph.outputs[index];
        let node = graph[output].clone();
        graph.outputs[index] = casts.to(DType::F32, output, &node, &mut graph);
    }
    graph
}

/// Each value in the other type, which all its readers share.
#[derive(Default)]
struct Casts(HashMap<Id, Id>);

impl Casts {
    fn to(&mut self, dtype: DType, id: Id, reader: &Node, graph: &mut Graph) -> Id {
        if graph[id].dtype == dtype || !graph[id].dtype.is_float() {
            return id;
        }
        *self.0.entry(id).or_insert_with(|| {
            graph.push(Node {
                op: Op::Cast(dtype),
                inputs: vec![Some(id)],
                shape: graph[id].shape.clone(),
                dtype,
                needs_grad: graph[id].needs_grad,
                module: reader.module,
                location: reader.location,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::fuse::fuse;
    use super::super::testing::*;
    use super::*;

    #[test]
    fn a_block_rounds_its_input_once_and_hands_out_f32() {
        let graph = trace(8, |x| (x.apply(&conv(8, 8, 3)).apply(&norm(8)) + x).relu());
        let graph = store_in_bf16(fuse(graph, CPU));
        assert_eq!(names(&graph), "cast conv+moments norm+residual+Relu cast");
        let dtypes = graph.nodes.iter().filter(|it| !it.inputs.is_empty());
        let dtypes: Vec<_> = dtypes.map(|it| it.dtype).collect();
        assert_eq!(dtypes, [DType::BF16, DType::BF16, DType::BF16, DType::F32]);
    }

    #[test]
    fn a_convolution_without_a_norm_stays_in_f32() {
        let graph = trace(8, |x| x.apply(&conv(8, 8, 3)).relu());
        assert_eq!(names(&store_in_bf16(fuse(graph, CPU))), "conv activate");
    }
}

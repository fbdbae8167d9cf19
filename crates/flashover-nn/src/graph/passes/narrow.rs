//! Moves a slice ahead of the operations that treat each row by itself.
//!
//! A vision transformer's head reads only the class token, so most of its last block is not needed.

use std::ops::Range;

use crate::graph::ir::{Graph, Node};
use crate::graph::op::{INPUT, Op, WEIGHT};

/// An axis that is not the last, and a range along it.
type Part = (usize, Range<usize>);

/// What all the readers of a value need of it.
#[derive(Clone, PartialEq)]
enum Need {
    Nothing,
    Part(Part),
    Whole,
}

pub(super) fn slice_first(graph: Graph) -> Graph {
    if !graph.nodes.iter().any(|it| sliced(it).is_some()) {
        return graph;
    }
    let mut needs = vec![Need::Nothing; graph.nodes.len()];
    (graph.outputs.iter()).for_each(|&id| needs[id] = Need::Whole);
    // The part that each narrowed node gives, and the places of the operands that it follows from.
    let mut narrowed: Vec<Option<(Part, Vec<usize>)>> = vec![None; graph.nodes.len()];
    for id in graph.ids().rev() {
        if let Need::Part(part) = &needs[id] {
            narrowed[id] = row_operands(&graph, &graph[id], part.0).map(|it| (part.clone(), it));
        }
        let passed_on = (narrowed[id].clone()).or(sliced(&graph[id]).map(|it| (it, vec![INPUT])));
        for (place, operand) in graph[id].inputs.iter().enumerate() {
            let Some(operand) = *operand else { continue };
            let need = match &passed_on {
                Some((part, places)) if places.contains(&place) => Need::Part(part.clone()),
                _ => Need::Whole,
            };
            let agrees = needs[operand] == Need::Nothing || needs[operand] == need;
            needs[operand] = if agrees { need } else { Need::Whole };
        }
    }

    let is_cut = |node: &Node| {
        Vec::from_iter(
            node.inputs
                .iter()
                .map(|it| it.is_some_and(|id| narrowed[id].is_some())),
        )
    };
    let cut_operands: Vec<_> = graph.nodes.iter().map(is_cut).collect();
    graph.rewrite(|graph, id, mut node| {
        if sliced(&node).is_some() && cut_operands[id][INPUT] {
            return node.operand(INPUT);
        }
        if let Some(((axis, range), places)) = narrowed[id].clone() {
            node.shape[axis] = range.len();
            for place in places.into_iter().filter(|&it| !cut_operands[id][it]) {
                let whole = node.operand(place);
                let mut slice = Node {
                    op: Op::Slice {
                        axis,
                        range: range.clone(),
                    },
                    inputs: vec![Some(whole)],
                    module: node.module,
                    ..graph[whole].clone()
                };
                slice.shape[axis] = range.len();
                node.set_input(place, Some(graph.push(slice)));
            }
        }
        graph.push(node)
    })
}

fn sliced(node: &Node) -> Option<Part> {
    match &node.op {
        Op::Slice { axis, range } if axis + 1 < node.shape.rank() => Some((*axis, range.clone())),
        _ => None,
    }
}

/// If a part of `node` along `axis` follows from the same part of some operands, their places.
fn row_operands(graph: &Graph, node: &Node, axis: usize) -> Option<Vec<usize>> {
    match node.op {
        Op::Linear(_) | Op::LayerNorm { .. } | Op::Activate(_) | Op::Tanh => Some(vec![INPUT]),
        Op::Add | Op::Multiply => {
            let other = &graph[node.operand(WEIGHT)].shape;
            let lacking = node.shape.rank() - other.rank();
            match axis.checked_sub(lacking).map(|axis| other[axis]) {
                None | Some(1) => Some(vec![INPUT]),
                Some(_) => (lacking == 0).then(|| vec![INPUT, WEIGHT]),
            }
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, Tensor};

    use super::super::testing::*;
    use super::*;
    use crate::graph::{Value, evaluate};
    use crate::layers::{LayerNorm, Linear};
    use crate::random;

    #[test]
    fn a_slice_goes_ahead_of_rowwise_operations_unless_another_reader_needs_more() {
        let linear = Linear::new(8, 8).init(&Device::flex());
        let block = |x: &Value| {
            let x = x.apply(&conv(8, 8, 3));
            x.apply(&linear).gelu() + x
        };
        let narrow = |forward: &dyn Fn(Value) -> Value| names(&slice_first(trace(8, forward)));
        assert_eq!(
            narrow(&|x| block(&x).slice(1, 0..1)),
            "conv slice linear activate slice add"
        );
        assert_eq!(
            narrow(&|x| block(&x).slice(3, 0..1)),
            "conv linear activate add slice"
        );
        let both = |x: Value| {
            let y = block(&x);
            y.slice(1, 0..1) + y.slice(1, 1..2)
        };
        assert_eq!(narrow(&both), "conv linear activate add slice slice add");
    }

    #[test]
    fn values_and_gradients_are_those_of_the_whole() {
        let device = Device::flex().autodiff();
        let (norm, linear) = (
            LayerNorm::new(4).init(&device),
            Linear::new(4, 4).init(&device),
        );
        let input = random::normal([2, 5, 4], &device).require_grad();
        let (of_rows, of_images) = (
            random::normal([5, 4], &device),
            random::normal([2, 1, 1], &device),
        );
        let [narrow, whole] = [false, true].map(|keeps_all| {
            let x = Value::input(input.clone());
            let x = &x + x.lift(of_rows.clone());
            let y = x.apply(&norm).apply(&linear).tanh() * x.lift(of_images.clone()) + x;
            let part = y.slice(1, 1..3);
            let outputs = evaluate([&part].into_iter().chain(keeps_all.then_some(&y)));
            let part: Tensor<3> = outputs.unwrap().get(&part).unwrap();
            let grad = input.grad(&part.clone().square().sum().backward()).unwrap();
            Vec::from_iter(
                part.into_data()
                    .iter::<f32>()
                    .chain(grad.into_data().iter()),
            )
        });
        assert_eq!(narrow.len(), whole.len());
        assert!(narrow.iter().zip(whole).all(|(a, b)| (a - b).abs() < 1e-5));
    }
}

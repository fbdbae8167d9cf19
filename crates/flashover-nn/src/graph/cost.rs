//! What a node tells the profiler and summaries: its name, its module, and the least work it needs.

use flashover_profile::{self as profile, Module, module_at, module_path};

use super::ir::{Graph, Node};
use super::op::{INPUT, INPUT_NORM, Op, Output, RESIDUAL, Reduction, WEIGHT};

/// Until the result is dropped, ops count as those of the innermost module that holds both of the
/// node's parameters.
pub(super) fn enter_module(node: &Node) -> Module {
    module_at(|| {
        let [first, last] = node.module?.map(|id| module_path(id.val()));
        let (first, last) = first.zip(last)?;
        let pairs = first.split('.').zip(last.split('.'));
        let shared: Vec<_> = pairs.map_while(|(a, b)| (a == b).then_some(a)).collect();
        Some(shared.join(".").into())
    })
}

/// The multiply-adds of a product's forward pass.
pub(super) fn macs(graph: &Graph, node: &Node) -> usize {
    let shape = |place| &graph[node.operand(place)].shape;
    let rows = |shape: &[usize]| shape[..shape.len() - 1].iter().product::<usize>();
    match &node.op {
        Op::Conv(_) | Op::Linear(_) => rows(&node.shape) * shape(WEIGHT).num_elements(),
        Op::ConvTranspose { .. } => rows(shape(INPUT)) * shape(WEIGHT).num_elements(),
        Op::Attention(attention) => {
            2 * node.shape.num_elements() * attention.window_len(shape(INPUT))
        }
        _ => 0,
    }
}

fn bytes(node: &Node) -> usize {
    node.shape.num_elements() * node.dtype.size()
}

pub(super) fn describe(graph: &Graph, node: &Node) -> profile::Op {
    let named = |name| {
        let own = node.inputs.iter().take(RESIDUAL + 1).flatten();
        profile::Op::new(name, own.map(|&id| &graph[id].shape))
    };
    let traffic = bytes(node) + node.operands().map(|id| bytes(&graph[id])).sum::<usize>();
    let product = |name, wants_input: bool| {
        let flops = 2 * macs(graph, node);
        let products = usize::from(wants_input) + usize::from(node.wants(graph, WEIGHT));
        (named(name).forward(flops, traffic)).backward(products * flops, products * traffic)
    };
    // Each pass as its FLOPs a value, and how many tensors of the output's size it moves.
    let streaming = |name, forward: [usize; 2], backward: [usize; 2]| {
        let (len, bytes) = (node.shape.num_elements(), bytes(node));
        (named(name).forward(forward[0] * len, forward[1] * bytes))
            .backward(backward[0] * len, backward[1] * bytes)
    };
    let copy = |name| streaming(name, [0, 2], [0, 2]);
    let wants_input = node.wants(graph, INPUT);
    let residual = usize::from(node.input(RESIDUAL).is_some());
    match &node.op {
        Op::Conv(conv) => {
            let name = match conv.output {
                Output::Plain | Output::BeforeNorm { .. } => "conv",
                Output::Folded(_) | Output::Expanded(_) => "conv_norm",
            };
            product(name, wants_input || node.wants(graph, INPUT_NORM))
        }
        Op::ConvTranspose { .. } => product("conv_transpose", wants_input),
        Op::Linear(_) => product("linear", wants_input),
        Op::BatchNorm(_) => streaming("batch_norm", [3, 2 + residual], [10, 5 + 2 * residual]),
        Op::LayerNorm { .. } => streaming("layer_norm", [8, 2], [14, 3]),
        Op::GroupNorm { .. } => streaming("group_norm", [8, 2], [14, 3]),
        Op::Activate(_) | Op::Tanh => streaming("activation", [1, 2], [1, 3]),
        Op::Add => streaming("add", [1, 3], [0, 0]),
        Op::Multiply => {
            let products = usize::from(wants_input) + usize::from(node.wants(graph, WEIGHT));
            let forward = [1 + residual, 2 + residual];
            streaming("multiply", forward, [products, 2 * products])
        }
        Op::Pool(pool) => {
            let input = graph[node.operand(INPUT)].shape.num_elements();
            let output = node.shape.num_elements();
            let (name, forward, backward) = match (pool.reduction, &pool.input_norm) {
                (Reduction::Average, _) => ("average_pool", input, [output, traffic]),
                (Reduction::Max, None) => ("max_pool", input, [output, traffic]),
                (Reduction::Max, Some(_)) => (
                    "norm_max_pool",
                    input + 3 * output,
                    [3 * input + 10 * output, 2 * traffic],
                ),
            };
            (named(name).forward(forward, traffic)).backward(backward[0], backward[1])
        }
        Op::Resize { .. } => (named("resize").forward(0, traffic)).backward(0, traffic),
        // Two products forward. Backward repeats one and adds four.
        Op::Attention(_) => {
            let product = macs(graph, node);
            (named("attention").forward(2 * product, traffic)).backward(5 * product, 2 * traffic)
        }
        Op::Embed => copy("embedding"),
        Op::Concat { .. } => copy("concat"),
        Op::Append { .. } => {
            let part = &graph[node.operand(WEIGHT)];
            (named("concat").forward(0, 2 * bytes(part)))
                .backward(3 * part.shape.num_elements(), 3 * bytes(part))
        }
        Op::Slice { .. } => copy("slice"),
        Op::Pad { .. } => copy("pad"),
        Op::Reshape(_) => named("reshape"),
        Op::Permute(_) => copy("permute"),
        Op::RepeatBatch(_) => copy("repeat"),
        Op::ShuffleChannels { .. } => copy("shuffle_channels"),
        Op::Cast(_) => (named("convert").forward(0, traffic)).backward(0, traffic),
        Op::CrossEntropy => {
            let logits = &graph[node.operand(INPUT)];
            let (len, bytes) = (logits.shape.num_elements(), 2 * bytes(logits));
            (named("cross_entropy").forward(5 * len, bytes)).backward(len, bytes)
        }
        Op::Leaf(_) => unreachable!("a leaf does not run"),
    }
}

/// Adding two gradients of `value`.
pub(super) fn describe_sum(value: &Node) -> profile::Op {
    let op = profile::Op::new("add_gradients", [&value.shape]);
    op.forward(value.shape.num_elements(), 3 * bytes(value))
}

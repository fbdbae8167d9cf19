//! Small graphs for the passes' tests, and a line of text that describes one.

use burn::tensor::{Device, Tensor};
use flashover_kernels::Activation;

use super::Target;
use crate::graph::Value;
use crate::graph::evaluate::finish;
use crate::graph::ir::{Graph, Node};
use crate::graph::op::{INPUT_NORM, Op, Output, RESIDUAL};
use crate::layers::{BatchNorm2d, Conv2d};
use crate::precision::Precision;

pub(super) const CPU: Target = Target::Cpu {
    precision: Precision::F32,
    shares_statistics: false,
};

pub(super) fn conv(ins: usize, outs: usize, kernel: usize) -> Conv2d {
    let conv = Conv2d::new(ins, outs).kernel(kernel).padding(kernel / 2);
    conv.bias(false).init(&Device::flex().autodiff())
}

pub(super) fn norm(channels: usize) -> BatchNorm2d {
    BatchNorm2d::new(channels).init(&Device::flex().autodiff())
}

pub(super) fn dense_layer(x: &Value) -> Value {
    let channels = x.shape()[3];
    let new = x.apply(&norm(channels)).relu().apply(&conv(channels, 4, 1));
    Value::concat([x.clone(), new], 3)
}

pub(super) fn dense_block(x: Value) -> Value {
    dense_layer(&dense_layer(&x))
}

/// The pruned graph of `forward` on two images of 6×6 pixels.
pub(super) fn trace(channels: usize, forward: impl FnOnce(Value) -> Value) -> Graph {
    let images = Tensor::<4>::zeros([2, 6, 6, channels], &Device::flex());
    finish(&[forward(Value::input(images))]).unwrap().0
}

/// The operation, with what is fused in before it (`>`) and after it (`+`).
pub(super) fn name(node: &Node) -> String {
    let own = match &node.op {
        Op::Conv(conv) => match conv.output {
            Output::BeforeNorm { measures: true } => "conv+moments".into(),
            Output::Folded(_) => "conv+folded".into(),
            Output::Expanded(_) => "conv+expanded".into(),
            _ => "conv".into(),
        },
        Op::BatchNorm(_) => "norm".into(),
        op => {
            let text = format!("{op:?}").to_lowercase();
            text.split(['(', ' ']).next().unwrap().to_owned()
        }
    };
    let before = node.input(INPUT_NORM).map_or("", |_| "norm>");
    let residual = node.input(RESIDUAL).map_or("", |_| "+residual");
    match &node.op {
        Op::BatchNorm(norm) if norm.activation != Activation::Identity => {
            format!("{own}{residual}+{:?}", norm.activation)
        }
        _ => format!("{before}{own}{residual}"),
    }
}

/// Those of all nodes but the leaves.
pub(super) fn names(graph: &Graph) -> String {
    let nodes = graph.nodes.iter().filter(|it| !it.inputs.is_empty());
    nodes.map(name).collect::<Vec<_>>().join(" ")
}

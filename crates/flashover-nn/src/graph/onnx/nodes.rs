//! Each operation as ONNX's nodes.

use std::f32::consts::FRAC_1_SQRT_2;

use flashover_kernels::Activation;

use super::builder::Attribute::{Float, Int};
use super::builder::Name::{ChannelsFirst, Plain};
use super::builder::{Attribute, Builder, Name, TO_CHANNELS_FIRST, TO_CHANNELS_LAST, ints};
use crate::graph::ir::{Id, Node};
use crate::graph::op::{BIAS, INPUT, Op, WEIGHT, Window};
use crate::graph::shapes::inverse;

impl Builder {
    pub(super) fn translate(&mut self, id: Id) -> Name {
        let graph = self.graph.clone();
        let node = &graph[id];
        let input = node.operand(INPUT);
        match &node.op {
            Op::Conv(conv) => self.convolve("Conv", node, conv.window, None),
            Op::ConvTranspose { window, size } => {
                let (shape, kernel) = (&graph[input].shape, &graph[node.operand(WEIGHT)].shape);
                let extra = [0, 1].map(|axis| {
                    let reach = window.dilation[axis] * (kernel[axis] - 1) + 1;
                    let whole = (shape[axis + 1] - 1) * window.stride[axis] + reach;
                    size[axis] + 2 * window.padding[axis] - whole
                });
                self.convolve("ConvTranspose", node, *window, Some(extra))
            }
            Op::Linear(_) => {
                let [x, weight] = [input, node.operand(WEIGHT)].map(|id| self.plain(id));
                let product = self.node("MatMul", &[&x, &weight], []);
                Plain(match node.input(BIAS).map(|id| self.plain(id)) {
                    Some(bias) => self.node("Add", &[&product, &bias], []),
                    None => product,
                })
            }
            Op::BatchNorm(norm) => {
                let (x, statistics) = (self.channels_first(input), &norm.statistics);
                let [weight, bias] = [WEIGHT, BIAS].map(|place| self.plain(node.operand(place)));
                let [mean, variance] = [&statistics.mean, &statistics.variance]
                    .map(|it| self.constant(it.get().into_data()));
                let inputs = [&*x, &weight, &bias, &mean, &variance];
                let epsilon = ("epsilon", Float(statistics.epsilon as f32));
                ChannelsFirst(self.node("BatchNormalization", &inputs, [epsilon]))
            }
            Op::LayerNorm { epsilon } => {
                let [x, weight, bias] =
                    [INPUT, WEIGHT, BIAS].map(|it| self.plain(node.operand(it)));
                let attributes = [("epsilon", Float(*epsilon))];
                Plain(self.node("LayerNormalization", &[&x, &weight, &bias], attributes))
            }
            Op::GroupNorm { groups, epsilon } => self.group_norm(node, *groups, *epsilon),
            Op::Activate(activation) => {
                self.in_any_layout(node, |this, x, _| this.activate(x[0], *activation))
            }
            Op::Tanh => self.in_any_layout(node, |this, x, _| this.node("Tanh", x, [])),
            Op::Add => self.in_any_layout(node, |this, x, _| this.node("Add", x, [])),
            Op::Multiply => self.in_any_layout(node, |this, x, _| this.node("Mul", x, [])),
            Op::Pool(pool) => ChannelsFirst(self.pool(node, pool)),
            Op::Resize { size, filter } => ChannelsFirst(self.resize(node, *size, *filter)),
            Op::Attention(attention) => Plain(self.attend(node, attention)),
            Op::Embed => {
                let [table, indices] = [node.operand(WEIGHT), input].map(|id| self.plain(id));
                Plain(self.node("Gather", &[&table, &indices], []))
            }
            Op::Concat { axis } => self.in_any_layout(node, |this, parts, axes| {
                this.node("Concat", parts, [("axis", Int(axes[*axis] as i64))])
            }),
            Op::Slice { axis, range } => self.in_any_layout(node, |this, x, axes| {
                let [start, end, axis] =
                    [range.start, range.end, axes[*axis]].map(|it| this.indices([it]));
                this.node("Slice", &[x[0], &start, &end, &axis], [])
            }),
            Op::Pad { axis, zeros } => self.in_any_layout(node, |this, x, axes| {
                let mut pads = vec![0; 2 * axes.len()];
                [pads[axes[*axis]], pads[axes.len() + axes[*axis]]] = *zeros;
                let pads = this.indices(pads);
                this.node("Pad", &[x[0], &pads], [])
            }),
            Op::Reshape(_) => {
                // One pixel has the same order in both layouts.
                let x = match self.has_channels_first(input) && graph[input].shape[1..3] == [1, 1] {
                    true => self.channels_first(input),
                    false => self.plain(input),
                };
                Plain(self.reshape(&x, &self.lengths(id)))
            }
            Op::Permute(axes) if *axes == TO_CHANNELS_LAST => ChannelsFirst(self.plain(input)),
            Op::Permute(axes) if *axes == TO_CHANNELS_FIRST => Plain(self.channels_first(input)),
            Op::Permute(axes) => Plain(self.permuted(input, axes)),
            Op::RepeatBatch(_) => {
                let model_input = self.input.clone();
                let batch = self.node("Shape", &[&model_input], [("end", Int(1))]);
                let each = self.indices([node.shape[0] / graph[0].shape[0]]);
                let count = self.node("Mul", &[&batch, &each], []);
                let rest = self.indices(node.shape[1..].iter().copied());
                let shape = self.node("Concat", &[&count, &rest], [("axis", Int(0))]);
                let x = self.plain(input);
                Plain(self.node("Expand", &[&x, &shape], []))
            }
            Op::ShuffleChannels { groups } => self.in_any_layout(node, |this, x, axes| {
                // OpenVINO gets a `Gather` of channels wrong where slices of them follow.
                let (last, own) = (axes.len() - 1, this.lengths(node.operand(INPUT)));
                let lengths = Vec::from_iter(inverse(axes).into_iter().map(|axis| own[axis]));
                let (mut grouped, axis) = (lengths.clone(), axes[last]);
                grouped.splice(axis..=axis, [*groups, node.shape[last] / groups].map(Some));
                let mut order = Vec::from_iter(0..grouped.len());
                order.swap(axis, axis + 1);
                let grouped = this.reshape(x[0], &grouped);
                let dealt = this.transpose(&grouped, &order);
                this.reshape(&dealt, &lengths)
            }),
            Op::Leaf(_) | Op::Append { .. } | Op::Cast(_) | Op::CrossEntropy => {
                unreachable!("no model's trace runs {:?}", node.op)
            }
        }
    }

    /// For an operation that keeps the axes. `add` gets the operands in the layout that is at hand,
    /// and the place of each of the value's axes in that.
    fn in_any_layout(
        &mut self,
        node: &Node,
        add: impl FnOnce(&mut Self, &[&str], &[usize]) -> String,
    ) -> Name {
        let is_first = self.has_channels_first(node.operand(INPUT)) && node.shape.rank() == 4;
        let name = |id| match is_first {
            true => self.channels_first(id),
            false => self.plain(id),
        };
        let names: Vec<_> = node.operands().map(name).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        match is_first {
            true => ChannelsFirst(add(self, &names, &inverse(&TO_CHANNELS_FIRST))),
            false => Plain(add(self, &names, &Vec::from_iter(0..node.shape.rank()))),
        }
    }

    fn convolve(
        &mut self,
        op: &str,
        node: &Node,
        window: Window,
        extra: Option<[usize; 2]>,
    ) -> Name {
        let weight = node.operand(WEIGHT);
        let mut attributes = vec![
            ("kernel_shape", ints(self.graph[weight].shape[..2].to_vec())),
            ("strides", ints(window.stride)),
            ("pads", ints(window.padding.repeat(2))),
            ("dilations", ints(window.dilation)),
            ("group", Int(window.groups as i64)),
        ];
        attributes.extend(extra.map(|extra| ("output_padding", ints(extra))));
        let x = self.channels_first(node.operand(INPUT));
        let weight = self.permuted(weight, &[3, 2, 0, 1]);
        let bias = node.input(BIAS).map(|id| self.plain(id));
        let inputs: Vec<_> = [&*x, &weight].into_iter().chain(bias.as_deref()).collect();
        ChannelsFirst(self.node(op, &inputs, attributes))
    }

    /// An instance norm of each group. ONNX's own group norm changed its meaning in opset 21.
    fn group_norm(&mut self, node: &Node, groups: usize, epsilon: f32) -> Name {
        let [_, height, width, channels] = node.shape.dims();
        let x = self.channels_first(node.operand(INPUT));
        let x = self.regroup(&x, &[groups, channels / groups * height * width]);
        let [ones, zeros] = [1.0, 0.0].map(|it| self.floats(vec![it; groups], &[groups]));
        let x = self.node(
            "InstanceNormalization",
            &[&x, &ones, &zeros],
            [("epsilon", Float(epsilon))],
        );
        let x = self.regroup(&x, &[channels, height, width]);
        let [weight, bias] = [WEIGHT, BIAS].map(|place| self.channels_first(node.operand(place)));
        let x = self.node("Mul", &[&x, &weight], []);
        ChannelsFirst(self.node("Add", &[&x, &bias], []))
    }

    pub(super) fn with_number(&mut self, op: &str, x: &str, number: f32) -> String {
        let number = self.floats(vec![number], &[]);
        self.node(op, &[x, &number], [])
    }

    fn activate(&mut self, x: &str, activation: Activation) -> String {
        let sixth: [(_, Attribute); 1] = [("alpha", Float(1.0 / 6.0))];
        match activation {
            Activation::Identity => x.into(),
            Activation::Relu => self.node("Relu", &[x], []),
            Activation::Relu6 => {
                let [least, most] = [0.0, 6.0].map(|it| self.floats(vec![it], &[]));
                self.node("Clip", &[x, &least, &most], [])
            }
            Activation::Sigmoid => self.node("Sigmoid", &[x], []),
            Activation::Silu => {
                let gate = self.node("Sigmoid", &[x], []);
                self.node("Mul", &[x, &gate], [])
            }
            Activation::Hardsigmoid => self.node("HardSigmoid", &[x], sixth),
            Activation::Hardswish => self.node("HardSwish", &[x], []),
            // In the form that runtimes recognise and fuse.
            Activation::Gelu => {
                let scaled = self.with_number("Div", x, FRAC_1_SQRT_2.recip());
                let gate = self.node("Erf", &[&scaled], []);
                let gate = self.with_number("Add", &gate, 1.0);
                let product = self.node("Mul", &[x, &gate], []);
                self.with_number("Mul", &product, 0.5)
            }
            other => unimplemented!("{other:?} has no form in ONNX"),
        }
    }
}

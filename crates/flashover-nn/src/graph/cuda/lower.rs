//! Each operation as a layer of the card's program, which brings its backward pass along.

use flashover_cuda::layers::{self, Activation, Affine, Convolution, Norm, Statistics, Windows};
use flashover_cuda::node::{Conv, Type};
use flashover_cuda::{Builder, Slot};
use flashover_kernels as kernels;

use super::compile::RunningStatistics;
use super::programs::Mode;
use crate::graph::ir::{Graph, Id, Node};
use crate::graph::op::{
    self, BIAS, BatchNorm, INPUT, INPUT_NORM, OUTPUT_NORM, Op, Output, RESIDUAL, Reduction, WEIGHT,
    Window,
};
use crate::graph::shapes::{around, with_rank};

pub(super) struct Lowering<'a> {
    pub builder: Builder,
    graph: &'a Graph,
    mode: &'a Mode,
    /// Those of the nodes so far.
    slots: Vec<Slot>,
    statistics: Vec<RunningStatistics>,
    /// How many batch norms have been added.
    norms: usize,
}

impl<'a> Lowering<'a> {
    pub(super) fn new(builder: Builder, graph: &'a Graph, mode: &'a Mode) -> Self {
        Self {
            builder,
            graph,
            mode,
            slots: Vec::new(),
            statistics: Vec::new(),
            norms: 0,
        }
    }

    pub(super) fn finish(self) -> (Builder, Vec<Slot>, Vec<RunningStatistics>) {
        (self.builder, self.slots, self.statistics)
    }

    /// Adds the next node.
    pub(super) fn add(&mut self, id: Id) -> Slot {
        let node = &self.graph[id];
        let slot = match node.op {
            Op::Leaf(_) => {
                let dtype = if node.dtype.is_float() {
                    Type::F32
                } else {
                    Type::I32
                };
                let slot = self.builder.input(dtype, node.shape.num_elements());
                if node.needs_grad {
                    self.builder.track(slot);
                }
                slot
            }
            _ => self.operation(id, node),
        };
        self.slots.push(slot);
        slot
    }

    fn operation(&mut self, id: Id, node: &Node) -> Slot {
        let (graph, slots) = (self.graph, &self.slots);
        let [x, second, bias, residual] =
            [INPUT, WEIGHT, BIAS, RESIDUAL].map(|place| Some(slots[node.input(place)?]));
        let x = x.expect("every operation has an input");
        let weight = || second.expect("it has a second operand");
        let parameters = || [weight(), bias.expect("a norm has a bias")];
        let shape_of = |place| &graph[node.operand(place)].shape;
        let (shape, builder) = (shape_of(INPUT), &mut self.builder);
        let broadcast = || Affine {
            shape: shape.to_vec(),
            small: with_rank(shape_of(WEIGHT), shape.rank()).to_vec(),
            ..Affine::default()
        };
        match &node.op {
            Op::Conv(conv) => self.conv(node, conv),
            Op::ConvTranspose { window, .. } => {
                let shapes = [&node.shape, shape, shape_of(WEIGHT)].map(|it| it.dims());
                builder.conv_transpose(x, geometry(*window, shapes), weight())
            }
            Op::Linear(_) => {
                let is_final = graph.outputs.contains(&id);
                builder.linear(x, (weight(), bias), shape_of(WEIGHT)[1], is_final)
            }
            Op::BatchNorm(op) => {
                let (norm, activation) = self.batch_norm(node, WEIGHT, op);
                self.builder.normalize(x, norm, residual, activation)
            }
            Op::LayerNorm { epsilon } => {
                let mut readers = graph
                    .nodes
                    .iter()
                    .filter(|it| it.operands().any(|it| it == id));
                let products = readers.all(|it| matches!(it.op, Op::Linear(_) | Op::Conv(_)));
                let products = products && !graph.outputs.contains(&id);
                builder.layer_norm(x, parameters(), *epsilon, products)
            }
            Op::GroupNorm { groups, epsilon } => {
                let norm = builder.group_norm(x, parameters(), [shape[0], *groups], *epsilon);
                builder.normalize(x, norm, None, Activation::Identity)
            }
            Op::Activate(activation) => builder.activate(x, on_card(*activation)),
            Op::Tanh => builder.activate(x, Activation::Tanh),
            Op::Add => {
                let mut sum = broadcast();
                sum.term = second;
                builder.affine(x, sum)
            }
            Op::Multiply => {
                let mut product = broadcast();
                (product.factor, product.residual) = (second, residual);
                builder.affine(x, product)
            }
            Op::Pool(pool) => {
                let x = pool.input_norm.as_ref().map_or(x, |op| {
                    let (norm, activation) = self.batch_norm(node, INPUT_NORM, op);
                    self.builder.normalize(x, norm, None, activation)
                });
                let taps = pool.windows.on(shape.dims()).taps();
                match pool.reduction {
                    Reduction::Max => self.builder.max_pool(x, shape.dims(), taps),
                    Reduction::Average => self.builder.resample(x, shape.dims(), taps),
                }
            }
            Op::Resize { size, filter } => {
                let taps = [0, 1].map(|axis| filter.axis(shape[axis + 1], size[axis]));
                builder.resample(x, shape.dims(), taps)
            }
            Op::Attention(op) => {
                let kernel = op.kernel(shape, second.is_some());
                let windows = Windows {
                    scale: op.factor(&kernel),
                    heads: kernel.heads,
                    head_len: kernel.head_len,
                    tokens: kernel.tokens,
                    window_len: kernel.window_len,
                    regions: kernel.regions,
                    causal: kernel.causal,
                };
                builder.attend(x, &windows, second, bias)
            }
            Op::Embed => builder.embed(x, weight(), shape_of(WEIGHT)[1]),
            Op::CrossEntropy => builder.cross_entropy(x, weight(), shape[0]),
            Op::Concat { axis } => {
                let parts = node.operands().scan(0, |end, part| {
                    let start = *end;
                    *end += graph[part].shape[*axis];
                    Some((start..*end, self.slots[part]))
                });
                builder.concat(around(&node.shape, *axis), parts.collect())
            }
            Op::Slice { axis, range } => builder.slice(x, around(shape, *axis), range.clone()),
            Op::Pad { axis, zeros } => {
                let range = zeros[0]..zeros[0] + shape[*axis];
                builder.concat(around(&node.shape, *axis), vec![(range, x)])
            }
            Op::Reshape(_) => x,
            Op::Permute(axes) => builder.permute(x, shape, axes),
            Op::RepeatBatch(count) => builder.repeat(x, *count),
            Op::ShuffleChannels { groups } => {
                let [pixels, channels, _] = around(shape, shape.rank() - 1);
                builder.permute(x, &[pixels, *groups, channels / groups], &[0, 2, 1])
            }
            Op::Leaf(_) | Op::Append { .. } | Op::Cast(_) => {
                unreachable!("no plan for a card runs {:?}", node.op)
            }
        }
    }

    fn conv(&mut self, node: &Node, op: &op::Convolution) -> Slot {
        let [input, weight] = [INPUT, WEIGHT].map(|place| node.operand(place));
        let [bias, residual] = [BIAS, RESIDUAL].map(|place| Some(self.slots[node.input(place)?]));
        let shapes = [&self.graph[input], node, &self.graph[weight]].map(|it| it.shape.dims());
        let mut layer = Convolution {
            conv: geometry(op.window, shapes),
            weight: self.slots[weight],
            bias,
            input_norm: (op.input_norm.as_ref()).map(|it| self.batch_norm(node, INPUT_NORM, it)),
            is_measured: false,
            folded: None,
        };
        match &op.output {
            Output::Plain => {}
            Output::BeforeNorm { measures } => {
                layer.is_measured = *measures && self.mode.contributes.is_none();
            }
            Output::Folded(op) => {
                let (norm, activation) = self.batch_norm(node, OUTPUT_NORM, op);
                layer.folded = Some((norm, residual, activation));
            }
            Output::Expanded(_) => unreachable!("no plan for a card expands"),
        }
        self.builder.conv(self.slots[input], layer)
    }

    /// The next of the graph's norms, whose weight is the operand of `node` at `place`. It measures
    /// the node's input, if anything.
    fn batch_norm(&mut self, node: &Node, place: usize, op: &BatchNorm) -> (Norm, Activation) {
        let (first, [momentum, epsilon]) = self.mode.norms[self.norms];
        self.norms += 1;
        let [input, weight, bias] = [INPUT, place, place + 1].map(|it| node.operand(it));
        let channels = self.graph[weight].shape[0];
        let known = self.statistics.iter().position(|it| it.norm == first);
        let index = known.unwrap_or_else(|| {
            let old = [(); 2].map(|()| self.builder.input(Type::F32, channels));
            self.statistics.push(RunningStatistics {
                norm: first,
                old,
                new: old,
                updates: 0,
            });
            self.statistics.len() - 1
        });
        // As on the CPU, one pixel has no variance to measure.
        let has_spread = self.graph[input].shape.num_elements() > channels;
        let statistics = match (op.uses_batch, self.mode.contributes) {
            (true, Some(contributes)) => Statistics::Joint { contributes },
            (true, None) if has_spread => Statistics::Own,
            _ => Statistics::Running,
        };
        let (running, measures) = (
            &mut self.statistics[index],
            statistics != Statistics::Running,
        );
        let layer = layers::BatchNorm {
            weight: self.slots[weight],
            bias: self.slots[bias],
            running: running.new,
            statistics,
            momentum: momentum as f32,
            epsilon: epsilon as f32,
        };
        let (norm, new) = (self.builder).batch_norm(measures.then_some(self.slots[input]), layer);
        (running.new, running.updates) = (new, running.updates + i32::from(measures));
        (norm, on_card(op.activation))
    }
}

fn geometry(window: Window, [input, output, weight]: [[usize; 4]; 3]) -> Conv {
    Conv {
        input,
        output,
        kernel: [weight[0], weight[1]],
        stride: window.stride,
        padding: window.padding,
        dilation: window.dilation,
        groups: window.groups,
    }
}

fn on_card(activation: kernels::Activation) -> Activation {
    match activation {
        kernels::Activation::Identity => Activation::Identity,
        kernels::Activation::Relu => Activation::Relu,
        kernels::Activation::Relu6 => Activation::Relu6,
        kernels::Activation::Sigmoid => Activation::Sigmoid,
        kernels::Activation::Silu => Activation::Silu,
        kernels::Activation::Hardsigmoid => Activation::Hardsigmoid,
        kernels::Activation::Hardswish => Activation::Hardswish,
        kernels::Activation::Gelu => Activation::Gelu,
        other => unimplemented!("{other:?} has no form for a card"),
    }
}

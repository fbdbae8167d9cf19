//! Joins neighbouring nodes wherever one kernel does the work of both.
//!
//! A node is only absorbed by its one reader, which takes its operands over. So the order of the
//! graph holds, and no value is computed twice.

use flashover_kernels::{Activation, Conv, Expansion};

use super::{Target, prune};
use crate::graph::ir::{Graph, Id};
use crate::graph::op::{
    BIAS, INPUT, INPUT_NORM, OUTPUT_NORM, Op, Output, PoolWindows, Pooling, RESIDUAL, Reduction,
    WEIGHT,
};
use crate::graph::shapes::broadcasts;

pub(super) fn fuse(graph: Graph, target: Target) -> Graph {
    let mut fusion = Fusion {
        uses: graph.uses(),
        graph,
    };
    fusion.each(Fusion::join_factors);
    fusion.each(Fusion::absorb_residual);
    fusion.each(Fusion::absorb_activation);
    if !matches!(target, Target::Gpu) {
        // Whether it pays depends on the batch, and replicas that share statistics need one graph.
        let may_expand = matches!(
            target,
            Target::Cpu {
                shares_statistics: false,
                ..
            }
        );
        fusion.each(Fusion::pool_before_pointwise);
        fusion.each(|fusion, id| fusion.join_conv_and_norm(id, may_expand));
        fusion.each(Fusion::apply_norm_on_reading);
    }
    prune(fusion.graph)
}

struct Fusion {
    graph: Graph,
    uses: Vec<usize>,
}

impl Fusion {
    /// Tries a `rule` at each node. It returns `None` where it does not apply.
    fn each(&mut self, rule: impl Fn(&mut Self, Id) -> Option<()>) {
        for id in self.graph.ids() {
            if self.uses[id] > 0 {
                rule(self, id);
            }
        }
    }

    /// The operand of `reader` at `place`, if nothing else reads it.
    fn sole(&self, reader: Id, place: usize) -> Option<Id> {
        (self.graph[reader].input(place)).filter(|&id| self.uses[id] == 1)
    }

    /// `reader` becomes `producer`, which is left unused.
    fn absorb(&mut self, reader: Id, producer: Id) {
        let needs_grad = self.graph[reader].needs_grad;
        self.graph.nodes.swap(reader, producer);
        self.graph[reader].needs_grad = needs_grad;
        self.uses[producer] = 0;
    }

    fn geometry(&self, conv: Id) -> Option<Conv> {
        let node = &self.graph[conv];
        let Op::Conv(op) = &node.op else { return None };
        let dims = |place| self.graph[node.operand(place)].shape.dims();
        Some(op.window.geometry(dims(INPUT), dims(WEIGHT)))
    }

    /// `(x * a) * b` is `x * (b * a)`, which passes over `x` once: a layer scale and a drop path.
    fn join_factors(&mut self, id: Id) -> Option<()> {
        let first = self.sole(id, INPUT)?;
        let graph = &mut self.graph;
        (graph[id].op == Op::Multiply && graph[first].op == Op::Multiply).then_some(())?;
        let [x, a] = [INPUT, WEIGHT].map(|place| graph[first].operand(place));
        let b = graph[id].operand(WEIGHT);
        let fits = b < first && broadcasts(&graph[a].shape, &graph[b].shape);
        (fits && graph[b].shape != graph[x].shape).then_some(())?;
        graph[first].inputs = vec![Some(b), Some(a)];
        graph[first].shape = graph[b].shape.clone();
        graph[first].needs_grad = graph[a].needs_grad || graph[b].needs_grad;
        graph[id].inputs = vec![Some(x), Some(first)];
        Some(())
    }

    /// A batch norm or a multiplication adds a residual as it writes.
    fn absorb_residual(&mut self, id: Id) -> Option<()> {
        let node = &self.graph[id];
        (node.op == Op::Add && self.graph[node.operand(WEIGHT)].shape == node.shape)
            .then_some(())?;
        let (producer, residual) = [[0, 1], [1, 0]].into_iter().find_map(|[own, other]| {
            let producer = self.sole(id, own)?;
            let can = matches!(self.graph[producer].op, Op::BatchNorm(_) | Op::Multiply);
            let is_free = self.graph[producer].input(RESIDUAL).is_none();
            (can && is_free).then_some((producer, node.input(other)))
        })?;
        self.absorb(id, producer);
        self.graph[id].set_input(RESIDUAL, residual);
        Some(())
    }

    /// After a residual, the output must tell the activation's gradient.
    fn absorb_activation(&mut self, id: Id) -> Option<()> {
        let Op::Activate(activation) = self.graph[id].op else {
            return None;
        };
        let producer = self.sole(id, INPUT)?;
        let has_residual = self.graph[producer].input(RESIDUAL).is_some();
        let Op::BatchNorm(norm) = &mut self.graph[producer].op else {
            return None;
        };
        let is_free = norm.activation == Activation::Identity;
        (is_free && (!has_residual || activation.is_known_by_output())).then_some(())?;
        norm.activation = activation;
        self.absorb(id, producer);
        Some(())
    }

    /// A 1×1 convolution gives the same result after an average pool, for less.
    fn pool_before_pointwise(&mut self, id: Id) -> Option<()> {
        let Op::Pool(Pooling {
            windows: PoolWindows::Sliding(axes),
            reduction: Reduction::Average,
            ..
        }) = self.graph[id].op
        else {
            return None;
        };
        let conv = self.sole(id, INPUT)?;
        let geometry = self.geometry(conv)?;
        let is_pointwise =
            [geometry.kernel, geometry.stride, geometry.padding] == [[1; 2], [1; 2], [0; 2]];
        (is_pointwise && axes.iter().all(|axis| axis.padding == 0)).then_some(())?;
        let graph = &mut self.graph;
        let (input, shape) = (graph[conv].operand(INPUT), graph[id].shape.clone());
        graph.nodes.swap(id, conv);
        let (pool, conv) = (conv, id);
        graph[pool].set_input(INPUT, Some(input));
        graph[pool].shape[3] = geometry.input[3];
        graph[pool].needs_grad = graph[input].needs_grad;
        graph[conv].set_input(INPUT, Some(pool));
        graph[conv].shape = shape;
        Some(())
    }

    /// See [`Output`].
    fn join_conv_and_norm(&mut self, id: Id, may_expand: bool) -> Option<()> {
        let node = &self.graph[id];
        let Op::BatchNorm(norm) = &node.op else {
            return None;
        };
        let conv = node.operand(INPUT);
        let geometry = self.geometry(conv)?;
        let expands = may_expand
            && Expansion::pays(&geometry)
            && norm.activation.is_known_by_output()
            && self.graph[conv].input(BIAS).is_none();
        let output = match (self.uses[conv], norm.uses_batch) {
            (1, false) if !node.needs_grad => Output::Folded(norm.clone()),
            (1, true) if expands => Output::Expanded(norm.clone()),
            (_, measures) => Output::BeforeNorm { measures },
        };
        let is_absorbed = !matches!(output, Output::BeforeNorm { .. });
        let [weight, bias, residual] = [WEIGHT, BIAS, RESIDUAL].map(|place| node.input(place));
        match &mut self.graph[conv].op {
            Op::Conv(op) if op.output == Output::Plain => op.output = output,
            _ => return None,
        }
        if is_absorbed {
            self.absorb(id, conv);
            self.graph[id].set_input(OUTPUT_NORM + 1, bias);
            self.graph[id].set_input(OUTPUT_NORM, weight);
            self.graph[id].set_input(RESIDUAL, residual);
        }
        Some(())
    }

    /// A convolution or a max pool applies the norm before it, whose output then never exists.
    fn apply_norm_on_reading(&mut self, id: Id) -> Option<()> {
        let producer = self.sole(id, INPUT)?;
        let node = &self.graph[producer];
        let Op::BatchNorm(norm) = &node.op else {
            return None;
        };
        // The other activations cost more to work out again than to keep.
        (node.input(RESIDUAL).is_none() && norm.activation.is_known_by_output()).then_some(())?;
        let [input, weight, bias] = [INPUT, WEIGHT, BIAS].map(|place| node.input(place));
        let (norm, reader) = (Some(norm.clone()), &mut self.graph[id]);
        match &mut reader.op {
            Op::Conv(conv) if !matches!(conv.output, Output::Expanded(_)) => conv.input_norm = norm,
            Op::Pool(pool) if pool.reduction == Reduction::Max => pool.input_norm = norm,
            _ => return None,
        }
        reader.set_input(INPUT, input);
        reader.set_input(INPUT_NORM + 1, bias);
        reader.set_input(INPUT_NORM, weight);
        self.uses[producer] = 0;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use burn::module::Module;
    use burn::tensor::Tensor;

    use super::super::testing::*;
    use super::*;
    use crate::graph::Value;
    use crate::layers::{AvgPool2d, DropPath, MaxPool2d};
    use crate::precision::Precision;

    fn fused(target: Target, forward: impl FnOnce(Value) -> Value) -> String {
        names(&fuse(trace(8, forward), target))
    }

    fn block(x: Value) -> Value {
        let y = x.apply(&conv(8, 8, 3)).apply(&norm(8)).relu();
        (y.apply(&conv(8, 8, 3)).apply(&norm(8)) + x).relu()
    }

    #[test]
    fn a_residual_block_is_two_convolutions_and_one_norm() {
        assert_eq!(
            fused(CPU, block),
            "conv+moments norm>conv+moments norm+residual+Relu"
        );
        assert_eq!(
            fused(Target::Gpu, block),
            "conv norm+Relu conv norm+residual+Relu"
        );
    }

    #[test]
    fn a_fixed_norm_folds_unless_a_gradient_passes_through_it() {
        let (conv, norm) = (conv(8, 8, 3), norm(8).valid());
        let forward = |conv| |x: Value| (x.apply(&{ conv }).apply(&norm) + x).relu();
        assert_eq!(fused(CPU, forward(conv.valid())), "conv+folded+residual");
        assert_eq!(fused(CPU, forward(conv)), "conv norm+residual+Relu");
    }

    #[test]
    fn an_expanding_convolution_takes_its_norm_unless_statistics_are_shared() {
        let forward = |x: Value| x.apply(&conv(8, 32, 1)).apply(&norm(32)).relu();
        assert_eq!(fused(CPU, forward), "conv+expanded");
        let shared = Target::Cpu {
            precision: Precision::F32,
            shares_statistics: true,
        };
        assert_eq!(fused(shared, forward), "conv+moments norm+Relu");
    }

    #[test]
    fn a_value_with_two_readers_is_written() {
        let forward = |x: Value| {
            let x = x.apply(&norm(8));
            x.relu().apply(&conv(8, 8, 1)) + x.apply(&conv(8, 8, 1))
        };
        assert_eq!(fused(CPU, forward), "norm activate conv conv add");
    }

    #[test]
    fn pools_take_a_norm_in_or_go_first() {
        let largest = |x: Value| x.apply(&norm(8)).relu().apply(&MaxPool2d::new(2));
        assert_eq!(fused(CPU, largest), "norm>pool");
        let average =
            |kernel| move |x: Value| x.apply(&conv(8, 4, kernel)).apply(&AvgPool2d::new(2));
        assert_eq!(fused(CPU, average(1)), "pool conv");
        assert_eq!(fused(CPU, average(3)), "conv pool");
    }

    #[test]
    fn a_layer_scale_a_drop_path_and_a_sum_pass_over_the_images_once() {
        let graph = trace(8, |x| {
            let scaled = x.relu() * x.lift(Tensor::<1>::ones([8], &x.device()));
            scaled.apply(&DropPath::new(0.5)) + x
        });
        let graph = fuse(graph, CPU);
        assert_eq!(names(&graph), "activate multiply multiply+residual");
        let factors = graph[graph.outputs[0]].operand(WEIGHT);
        assert_eq!(graph[factors].shape.dims(), [2, 1, 1, 8]);
    }
}

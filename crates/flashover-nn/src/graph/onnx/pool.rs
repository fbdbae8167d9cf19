//! Pooling and resizing as ONNX's nodes, on `[N, C, H, W]`.
//!
//! Runtimes differ on windows that hang over an edge, and ONNX has no adaptive ones. Those cases
//! are spelled out, as padding or as a product with a matrix for each axis.

use flashover_kernels::{Filter, Isa, Pool, Sliding};

use super::builder::Attribute::{Int, Text};
use super::builder::{Builder, ints};
use crate::graph::ir::Node;
use crate::graph::op::{INPUT, PoolWindows, Pooling, Reduction, adaptive_places};

/// A window that takes each value as it is.
const SINGLE: Sliding = Sliding {
    kernel: 1,
    stride: 1,
    padding: 0,
    dilation: 1,
    ceil_mode: false,
    count_padding: true,
};

impl Builder {
    /// The node's input, with its height and width and those of its output.
    fn images(&mut self, node: &Node) -> (String, [usize; 2], [usize; 2]) {
        let input = node.operand(INPUT);
        let [from, to] = [&self.graph[input].shape, &node.shape].map(|it| [it[1], it[2]]);
        (self.channels_first(input), from, to)
    }

    pub(super) fn pool(&mut self, node: &Node, op: &Pooling) -> String {
        let (x, from, to) = self.images(node);
        let axes = match op.windows {
            PoolWindows::Adaptive([1, 1]) if op.reduction == Reduction::Average => {
                return self.node("GlobalAveragePool", &[&x], []);
            }
            PoolWindows::Adaptive(_) if (0..2).any(|axis| from[axis] % to[axis] != 0) => None,
            PoolWindows::Adaptive(_) => Some([0, 1].map(|axis| Sliding {
                kernel: from[axis] / to[axis],
                stride: from[axis] / to[axis],
                ..SINGLE
            })),
            PoolWindows::Sliding(axes) => Some(axes),
        };
        match (axes, op.reduction) {
            (Some(axes), reduction) => {
                let before = axes.map(|axis| axis.padding);
                let after = [0, 1].map(|index| {
                    let axis = axes[index];
                    let end = (to[index] - 1) * axis.stride + axis.dilation * (axis.kernel - 1) + 1;
                    end.saturating_sub(from[index] + axis.padding)
                        .max(axis.padding * usize::from(!axis.ceil_mode))
                });
                let mut attributes = vec![
                    ("kernel_shape", ints(axes.map(|axis| axis.kernel))),
                    ("strides", ints(axes.map(|axis| axis.stride))),
                ];
                if reduction == Reduction::Max {
                    attributes.push(("dilations", ints(axes.map(|axis| axis.dilation))));
                    // A runtime wants less padding than the kernel, which a dilated one may exceed.
                    if (0..2).all(|index| after[index] < axes[index].kernel) {
                        attributes.push(("pads", ints([before, after].concat())));
                        return self.node("MaxPool", &[&x], attributes);
                    }
                    let pads = self.indices([[0, 0], before, [0, 0], after].concat());
                    let lowest = self.floats(vec![f32::MIN], &[]);
                    let x = self.node("Pad", &[&x, &pads, &lowest], []);
                    return self.node("MaxPool", &[&x], attributes);
                }
                if (0..2).all(|index| after[index] <= before[index]) {
                    attributes.push(("pads", ints([before, after].concat())));
                    attributes.push(("count_include_pad", Int(axes[0].count_padding.into())));
                    return self.node("AveragePool", &[&x], attributes);
                }
            }
            (None, Reduction::Max) => return self.adaptive_max(x, node.shape[3], from, to),
            (None, Reduction::Average) => {}
        }
        // The pool of an identity matrix is the pool's own matrix.
        let matrices = [0, 1].map(|axis| {
            let (len, shape) = (from[axis], [1, from[axis], 1, from[axis]]);
            let identity = Vec::from_iter((0..len * len).map(|it| f32::from(it / len == it % len)));
            let pool = match axes {
                Some(axes) => Pool::sliding(shape, [axes[axis], SINGLE]),
                None => Pool::adaptive(shape, [to[axis], 1]),
            };
            pool.average(Isa::active(), &identity)
        });
        self.resample(&x, matrices, from, to)
    }

    fn adaptive_max(
        &mut self,
        mut x: String,
        channels: usize,
        from: [usize; 2],
        to: [usize; 2],
    ) -> String {
        for axis in 0..2 {
            let (places, widest) = adaptive_places(from[axis], to[axis]);
            let places = self.indices(places);
            let taps = self.node("Gather", &[&x, &places], [("axis", Int(2 + axis as i64))]);
            let mut shape = vec![channels, to[0], [from[1], to[1]][axis]];
            shape.insert(2 + axis, widest);
            let windows = self.regroup(&taps, &shape);
            let attributes = [("axes", ints([3 + axis])), ("keepdims", Int(0))];
            x = self.node("ReduceMax", &[&windows], attributes);
        }
        x
    }

    /// `down × x × acrossᵀ`, with each matrix as `[to, from]`.
    fn resample(
        &mut self,
        x: &str,
        [down, across]: [Vec<f32>; 2],
        from: [usize; 2],
        to: [usize; 2],
    ) -> String {
        let down = self.floats(down, &[to[0], from[0]]);
        let across = self.floats(across, &[to[1], from[1]]);
        let across = self.transpose(&across, &[1, 0]);
        let rows = self.node("MatMul", &[&down, x], []);
        self.node("MatMul", &[&rows, &across], [])
    }

    pub(super) fn resize(&mut self, node: &Node, size: [usize; 2], filter: Filter) -> String {
        let (x, from, _) = self.images(node);
        let is_whole_factor = (0..2).all(|axis| size[axis].is_multiple_of(from[axis]));
        let (mode, coordinates) = match filter {
            Filter::Nearest if is_whole_factor => ("nearest", "asymmetric"),
            Filter::Bilinear if is_whole_factor => ("linear", "half_pixel"),
            _ => {
                let matrices = [0, 1].map(|axis| filter.matrix(from[axis], size[axis]));
                return self.resample(&x, matrices, from, size);
            }
        };
        let factors = [1, 1, size[0] / from[0], size[1] / from[1]];
        let factors = self.floats(factors.map(|it| it as f32).into(), &[4]);
        let attributes = [
            ("mode", Text(mode)),
            ("coordinate_transformation_mode", Text(coordinates)),
            ("nearest_mode", Text("floor")),
        ];
        self.node("Resize", &[&x, "", &factors], attributes)
    }
}

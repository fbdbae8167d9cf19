//! Attention as ONNX's products and softmax.

use super::builder::Attribute::Int;
use super::builder::{Builder, ints};
use crate::graph::ir::Node;
use crate::graph::op::{BIAS, INPUT, WEIGHT};
use crate::graph::shapes::inverse;
use crate::layers::Attention;

impl Builder {
    pub(super) fn attend(&mut self, node: &Node, op: &Attention) -> String {
        let input = node.operand(INPUT);
        let kernel = op.kernel(&self.graph[input].shape, node.input(WEIGHT).is_some());
        let (heads, len, tokens) = (kernel.heads, kernel.window_len, &kernel.tokens);
        let channels = heads * kernel.head_len;

        let qkv = self.plain(input);
        let qkv = self.regroup(&qkv, &[tokens.len(), 3 * channels]);
        let qkv = self.reorder(qkv, tokens);
        // Each is `[windows of all samples, heads, tokens, head_len]`.
        let [queries, keys, values] = [0, 1, 2].map(|part| {
            let [start, end, axis] =
                [part * channels, (part + 1) * channels, 2].map(|it| self.indices([it]));
            let x = self.node("Slice", &[&qkv, &start, &end, &axis], []);
            let x = self.regroup(&x, &[len, heads, kernel.head_len]);
            let x = self.transpose(&x, &[0, 2, 1, 3]);
            if !kernel.cosine || part == 2 {
                return x;
            }
            let lengths = self.node("ReduceL2", &[&x], [("axes", ints([3]))]);
            let lengths = self.with_number("Max", &lengths, 1e-12);
            self.node("Div", &[&x, &lengths], [])
        });

        let keys = self.transpose(&keys, &[0, 1, 3, 2]);
        let products = self.node("MatMul", &[&queries, &keys], []);
        let mut scores = match node.input(WEIGHT) {
            None => self.with_number("Mul", &products, op.factor(&kernel)),
            Some(scales) => {
                let scales = self.permuted(scales, &[2, 0, 1]);
                self.node("Mul", &[&products, &scales], [])
            }
        };
        if let Some(bias) = node.input(BIAS) {
            let bias = self.permuted(bias, &[0, 2, 1]);
            scores = self.node("Add", &[&scores, &bias], []);
        }
        if let Some(regions) = &kernel.regions {
            let windows = tokens.len() / len;
            let apart = regions.chunks(len).flat_map(|regions| {
                let row = move |query| {
                    regions
                        .iter()
                        .map(move |key| f32::from(key != query) * -100.0)
                };
                regions.iter().flat_map(row)
            });
            let apart = self.floats(apart.collect(), &[windows, 1, len, len]);
            let by_image = self.regroup(&scores, &[windows, heads, len, len]);
            let lowered = self.node("Add", &[&by_image, &apart], []);
            scores = self.regroup(&lowered, &[heads, len, len]);
        }
        if kernel.causal {
            let later = (0..len * len).map(|it| f32::from(it % len > it / len) * f32::MIN);
            let later = self.floats(later.collect(), &[len, len]);
            scores = self.node("Add", &[&scores, &later], []);
        }
        let probabilities = self.node("Softmax", &[&scores], [("axis", Int(3))]);

        let mixed = self.node("MatMul", &[&probabilities, &values], []);
        let mixed = self.transpose(&mixed, &[0, 2, 1, 3]);
        let mixed = self.regroup(&mixed, &[tokens.len(), channels]);
        let mixed = self.reorder(mixed, &inverse(tokens));
        self.regroup(&mixed, &node.shape[1..])
    }

    fn reorder(&mut self, tokens: String, order: &[usize]) -> String {
        if order.is_sorted() {
            return tokens;
        }
        let order = self.indices(order.iter().copied());
        self.node("Gather", &[&tokens, &order], [("axis", Int(1))])
    }
}

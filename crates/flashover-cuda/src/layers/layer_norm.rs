//! Layer norm: cuDNN's where it has one, and else ours.

use super::reduce::Columns;
use crate::node::{LayerNorm, Work};
use crate::program::{arguments, width};
use crate::{Builder, Slot};

impl Builder {
    /// Over the last axis. If only `products` read the output, it is written in their type.
    pub fn layer_norm(
        &mut self,
        input: Slot,
        [weight, bias]: [Slot; 2],
        epsilon: f32,
        products: bool,
    ) -> Slot {
        let (rows, channels) = (input.len / weight.len, weight.len);
        let dtype = if products {
            self.precision
        } else {
            input.dtype
        };
        let operands = [input, weight, bias];
        let shape = LayerNorm {
            rows,
            channels,
            epsilon: epsilon.to_bits(),
        };
        let works = [Work::LayerNorm(shape), Work::LayerNormGrad(shape)];
        let passes = 1 + usize::from(operands.iter().any(|&it| self.wants(it)));
        if dtype == input.dtype && self.offers(dtype, &works[..passes]) {
            let written = self.node(dtype, works[0], &operands);
            return self.with_backward(written[0], operands, move |builder, grad| {
                let read = [input, weight, written[1], written[2], grad];
                for (operand, grad) in operands
                    .into_iter()
                    .zip(builder.node(dtype, works[1], &read))
                {
                    builder.add_grad(operand, grad);
                }
            });
        }

        let (output, moments) = (self.slot(dtype, input.len), self.floats::<2>(rows));
        let width = width(channels);
        let fields = arguments![operands, output, moments, channels, epsilon];
        self.warps(&format!("layer_norm_{width}"), rows, fields);
        self.with_backward(output, operands, move |builder, grad| {
            if builder.wants(weight) || builder.wants(bias) {
                let columns = Columns::new([1, rows, channels]);
                let fields = [arguments![input, moments, grad], Vec::new()];
                let partial = builder.partial_sums("layer_norm_sums", columns, fields);
                let [of_weight, of_bias] = builder.totals(columns, partial);
                builder.add_grad(weight, of_weight);
                builder.add_grad(bias, of_bias);
            }
            builder.add_grad_with(input, |it| {
                let of_input = it.like(input);
                let fields = arguments![input, weight, moments, grad, of_input, channels];
                it.warps(&format!("layer_norm_grad_{width}"), rows, fields);
                of_input
            });
        })
    }
}

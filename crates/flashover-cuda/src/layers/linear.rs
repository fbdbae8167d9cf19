//! Linear layers, through cuBLASLt.

use super::{Activation, Affine};
use crate::node::{Product, Type, Work};
use crate::{Builder, Slot};

impl Builder {
    /// Products of `[batch, rows, depth]` and `[batch, depth, columns]`, with no gradient.
    pub(super) fn product(
        &mut self,
        output: Type,
        [batch, rows, depth, columns]: [usize; 4],
        factors: [(Slot, bool); 2],
        bias: Option<Slot>,
    ) -> Slot {
        let work = |bias| {
            Work::Product(Product {
                batch,
                rows,
                depth,
                columns,
                transposed: factors.map(|it| it.1),
                bias,
                output,
            })
        };
        let (dtype, [left, right]) = (self.precision, factors.map(|it| self.round(it.0)));
        match bias {
            Some(bias) if self.offers(dtype, &[work(true)]) => {
                self.node(dtype, work(true), &[left, right, bias])[0]
            }
            Some(_) => {
                let product = self.node(dtype, work(false), &[left, right])[0];
                let mut sum = Affine::by_channel(product.len, columns);
                sum.term = bias;
                self.apply(output, product, &sum, Activation::Identity)
            }
            None => self.node(dtype, work(false), &[left, right])[0],
        }
    }

    /// `input × weight + bias`, for a weight of `[ins, outs]`. If it `is_final`, as logits are, its
    /// sums are not rounded.
    pub fn linear(
        &mut self,
        input: Slot,
        (weight, bias): (Slot, Option<Slot>),
        outs: usize,
        is_final: bool,
    ) -> Slot {
        let ins = weight.len / outs;
        let (rows, dtype) = (input.len / ins, self.precision);
        let factors = [(input, false), (weight, false)];
        let kind = if is_final { Type::F32 } else { dtype };
        let output = self.product(kind, [1, rows, ins, outs], factors, bias);
        let operands = [Some(input), Some(weight), bias];
        self.with_backward(output, operands, move |builder, grad| {
            builder.add_grad_with(bias, |it| it.channel_sums(grad, outs));
            builder.add_grad_with(weight, |it| {
                let factors = [(input, true), (grad, false)];
                it.product(Type::F32, [1, ins, rows, outs], factors, None)
            });
            builder.add_grad_with(input, |it| {
                let factors = [(grad, false), (weight, true)];
                it.product(dtype, [1, rows, outs, ins], factors, None)
            });
        })
    }
}

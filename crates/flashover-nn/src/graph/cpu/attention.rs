//! Multi-head self-attention. The backward pass works the probabilities out again.

use flashover_kernels::{AttentionInput, Isa};

use super::{Call, Dense, Done, done};
use crate::graph::op::{BIAS, INPUT, WEIGHT};
use crate::layers::Attention;

fn operands<'a>(qkv: &'a Dense, scales: &'a Dense, bias: Option<&'a Dense>) -> AttentionInput<'a> {
    AttentionInput {
        qkv: qkv.values(),
        scales: scales.values(),
        bias: bias.map(Dense::values),
    }
}

pub(super) fn attend(mut call: Call, op: &Attention) -> Done {
    let (qkv, scales, bias) = (call.take(INPUT), call.maybe(WEIGHT), call.maybe(BIAS));
    let (isa, kernel) = (Isa::active(), op.kernel(&qkv.shape(), scales.is_some()));
    let scales = scales.unwrap_or_else(|| Dense::vector(vec![op.factor(&kernel); kernel.heads]));
    let output = kernel.forward(isa, operands(&qkv, &scales, bias.as_ref()));
    let output = Dense::new(output, call.node.shape.clone());
    done(output, move |mut upstream| {
        let qkv = upstream.input().restore();
        let input = operands(&qkv, &scales, bias.as_ref());
        let grads = kernel.backward(isa, input, upstream.grad.values.values());
        [
            Some(Dense::new(grads.qkv, qkv.shape())),
            Some(Dense::vector(grads.scales)),
            bias.map(|bias| Dense::new(grads.bias, bias.shape())),
        ]
    })
}

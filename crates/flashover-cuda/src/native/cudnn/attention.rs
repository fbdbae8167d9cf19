//! The graphs of attention and its gradient. Their tensors are `[batch, heads, tokens, _]`.
//!
//! cuDNN finds its fused kernels by matching a graph against fixed patterns, those that NVIDIA's
//! `cudnn-frontend` builds. An equivalent graph in another order may find none.

use super::descriptor::{Descriptor, Value};
use super::graph::{Graph, IN_F32, Layout, Tensor, data_type};
use crate::Result;
use crate::native::api::cudnn::cudnnBackendAttributeName_t::*;
use crate::native::api::cudnn::cudnnBackendAttributeType_t::*;
use crate::native::api::cudnn::cudnnBackendDescriptorType_t::*;
use crate::native::api::cudnn::cudnnDataType_t::{self as DataType, *};
use crate::native::api::cudnn::cudnnPointwiseMode_t::*;
use crate::native::api::cudnn::cudnnReduceTensorOp_t::{self as Reduction, *};
use crate::node::Attention;

/// The thirds of the packed operand.
#[derive(Clone, Copy)]
enum Part {
    Queries,
    Keys,
    Values,
}

/// Where a part starts, in values, and its layout.
fn packed(it: &Attention, part: Part) -> (usize, Layout) {
    let start = part as usize * it.heads * it.head_len;
    (start, by_head(it, 3))
}

/// One of the `parts` in memory of `[batch, tokens, parts, heads, head_len]`.
fn by_head(it: &Attention, parts: usize) -> Layout {
    let token = parts * it.heads * it.head_len;
    Layout {
        sizes: [it.batch, it.heads, it.tokens, it.head_len],
        strides: [it.tokens * token, it.head_len, token, 1],
    }
}

/// `columns` values for each query.
fn by_query(it: &Attention, columns: usize) -> Layout {
    Layout::row_major([it.batch, it.heads, it.tokens, columns])
}

fn part(graph: &mut Graph, name: &str, it: &Attention, part: Part) -> Result<Tensor> {
    let (start, layout) = packed(it, part);
    graph.part(name, start, layout)
}

fn transposed_part(graph: &mut Graph, it: &Attention, part: Part) -> Result<Tensor> {
    let (start, layout) = packed(it, part);
    graph.part("qkv", start, layout.transposed())
}

pub(super) fn forward(graph: &mut Graph, it: &Attention) -> Result<()> {
    let queries = part(graph, "qkv", it, Part::Queries)?;
    let values = part(graph, "qkv", it, Part::Values)?;
    let output = graph.operand("output", by_head(it, 1))?;
    let log_sums = graph.operand("log_sums", by_query(it, 1))?;
    let scale = graph.scalar(f32::from_bits(it.scale))?;
    // The single operation takes no causal mask before cuDNN 9.21.
    if !it.causal {
        let keys = part(graph, "qkv", it, Part::Keys)?;
        let tensors = [
            (CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, queries),
            (CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, keys),
            (CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, values),
            (CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, output),
            (CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC, log_sums),
            (CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, scale),
        ];
        return graph.operation(
            CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR,
            &tensors,
            &[],
            None,
        );
    }

    let keys = transposed_part(graph, it, Part::Keys)?;
    let scores = all_pairs(graph, it, queries, keys)?;
    let scores = graph.map(CUDNN_POINTWISE_MUL, &[scores, scale])?;
    let scores = mask(graph, scores)?;

    let max = reduce(graph, it, CUDNN_REDUCE_TENSOR_MAX, scores)?;
    let shifted = graph.map(CUDNN_POINTWISE_SUB, &[scores, max])?;
    let powers = graph.map(CUDNN_POINTWISE_EXP, &[shifted])?;
    let sums = reduce(graph, it, CUDNN_REDUCE_TENSOR_ADD, powers)?;
    let logs = graph.map(CUDNN_POINTWISE_LOG, &[sums])?;
    graph.map_into(CUDNN_POINTWISE_ADD, &[max, logs], log_sums)?;
    let weights = graph.intermediate(scores.layout, values.dtype)?;
    graph.map_into(CUDNN_POINTWISE_DIV, &[powers, sums], weights)?;
    product(graph, weights, values, output)
}

pub(super) fn backward(graph: &mut Graph, it: &Attention) -> Result<()> {
    let queries = part(graph, "qkv", it, Part::Queries)?;
    let keys = transposed_part(graph, it, Part::Keys)?;
    let values = transposed_part(graph, it, Part::Values)?;
    let output = graph.operand("output", by_head(it, 1))?;
    let log_sums = graph.operand("log_sums", by_query(it, 1))?;
    let grad = graph.operand("grad", by_head(it, 1))?;
    let queries_grad = part(graph, "qkv_grad", it, Part::Queries)?;
    let keys_grad = part(graph, "qkv_grad", it, Part::Keys)?;
    let values_grad = part(graph, "qkv_grad", it, Part::Values)?;
    let scale = graph.scalar(f32::from_bits(it.scale))?;
    let dtype = queries.dtype;

    // The softmax's gradient subtracts `grad · output` from each row. The pattern multiplies that
    // by the share of weights that dropout keeps.
    let terms = graph.intermediate(by_query(it, it.head_len), CUDNN_DATA_FLOAT)?;
    graph.map_into(CUDNN_POINTWISE_MUL, &[grad, output], terms)?;
    let sums = reduce(graph, it, CUDNN_REDUCE_TENSOR_ADD, terms)?;
    let (kept, dots) = (graph.scalar(1.0)?, graph.temporary(sums.layout.sizes)?);
    graph.map_into(CUDNN_POINTWISE_MUL, &[sums, kept], dots)?;

    let scores = all_pairs(graph, it, queries, keys)?;
    let scores = graph.map(CUDNN_POINTWISE_MUL, &[scores, scale])?;
    let mut logs = graph.map(CUDNN_POINTWISE_SUB, &[scores, log_sums])?;
    if it.causal {
        logs = mask(graph, logs)?;
    }
    let weights = graph.map(CUDNN_POINTWISE_EXP, &[logs])?;
    let by_key = transpose(graph, weights, dtype)?;
    product(graph, by_key, grad, values_grad)?;

    let weights_grad = all_pairs(graph, it, grad, values)?;
    let centered = graph.map(CUDNN_POINTWISE_SUB, &[weights_grad, dots])?;
    let scaled_grad = graph.map(CUDNN_POINTWISE_MUL, &[centered, weights])?;
    let scores_grad = graph.map(CUDNN_POINTWISE_MUL, &[scaled_grad, scale])?;
    let by_key = transpose(graph, scores_grad, dtype)?;
    product(graph, by_key, queries, keys_grad)?;

    // Blocks of keys add to the queries' gradient in `f32`, which the engine zeroes first.
    let keys = transpose(graph, keys, dtype)?;
    let sum = graph.temporary(queries.layout.sizes)?;
    product(graph, scores_grad, keys, sum)?;
    graph.map_into(CUDNN_POINTWISE_IDENTITY, &[sum], queries_grad)
}

/// Replaces the scores of keys that follow their query with minus infinity.
fn mask(graph: &mut Graph, scores: Tensor) -> Result<Tensor> {
    let mut index = |axis| {
        let index = graph.intermediate(scores.layout, CUDNN_DATA_INT32)?;
        let settings = [
            (CUDNN_ATTR_POINTWISE_MATH_PREC, IN_F32),
            (CUDNN_ATTR_POINTWISE_AXIS, Value::Int(axis)),
        ];
        (graph.pointwise(CUDNN_POINTWISE_GEN_INDEX, &settings, &[scores], index)).map(|()| index)
    };
    let (query, key) = (index(2)?, index(3)?);
    let is_seen = graph.intermediate(scores.layout, CUDNN_DATA_BOOLEAN)?;
    let settings = [(
        CUDNN_ATTR_POINTWISE_MATH_PREC,
        data_type(CUDNN_DATA_BOOLEAN),
    )];
    graph.pointwise(CUDNN_POINTWISE_CMP_GE, &settings, &[query, key], is_seen)?;
    let hidden = graph.scalar(f32::NEG_INFINITY)?;
    graph.map(CUDNN_POINTWISE_BINARY_SELECT, &[scores, hidden, is_seen])
}

/// A product with a value for each query and key.
fn all_pairs(graph: &mut Graph, it: &Attention, left: Tensor, right: Tensor) -> Result<Tensor> {
    let output = graph.intermediate(by_query(it, it.tokens), CUDNN_DATA_FLOAT)?;
    product(graph, left, right, output)?;
    Ok(output)
}

fn product(graph: &mut Graph, left: Tensor, right: Tensor, output: Tensor) -> Result<()> {
    let settings = [(CUDNN_ATTR_MATMUL_COMP_TYPE, IN_F32)];
    let settings = Descriptor::new(CUDNN_BACKEND_MATMUL_DESCRIPTOR, &settings)?;
    graph.operation(
        CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
        &[
            (CUDNN_ATTR_OPERATION_MATMUL_ADESC, left),
            (CUDNN_ATTR_OPERATION_MATMUL_BDESC, right),
            (CUDNN_ATTR_OPERATION_MATMUL_CDESC, output),
        ],
        &[],
        Some((CUDNN_ATTR_OPERATION_MATMUL_DESC, settings)),
    )
}

/// Reduces the last axis.
fn reduce(graph: &mut Graph, it: &Attention, how: Reduction, input: Tensor) -> Result<Tensor> {
    let output = graph.intermediate(by_query(it, 1), CUDNN_DATA_FLOAT)?;
    let how = Value::Enum(CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, how as u32);
    let settings = [
        (CUDNN_ATTR_REDUCTION_COMP_TYPE, IN_F32),
        (CUDNN_ATTR_REDUCTION_OPERATOR, how),
    ];
    let settings = Descriptor::new(CUDNN_BACKEND_REDUCTION_DESCRIPTOR, &settings)?;
    graph.operation(
        CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
        &[
            (CUDNN_ATTR_OPERATION_REDUCTION_XDESC, input),
            (CUDNN_ATTR_OPERATION_REDUCTION_YDESC, output),
        ],
        &[],
        Some((CUDNN_ATTR_OPERATION_REDUCTION_DESC, settings)),
    )?;
    Ok(output)
}

fn transpose(graph: &mut Graph, input: Tensor, dtype: DataType) -> Result<Tensor> {
    let output = graph.intermediate(input.layout.transposed(), dtype)?;
    let tensors = [
        (CUDNN_ATTR_OPERATION_RESHAPE_XDESC, input),
        (CUDNN_ATTR_OPERATION_RESHAPE_YDESC, output),
    ];
    graph.operation(
        CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
        &tensors,
        &[],
        None,
    )?;
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_three_parts_address_the_packed_operand_in_order() {
        let (batch, tokens, heads, head_len) = (2, 5, 3, 8);
        let it = Attention {
            batch,
            tokens,
            heads,
            head_len,
            causal: false,
            scale: 0,
        };
        let mut addresses = Vec::new();
        for (image, token) in (0..batch * tokens).map(|i| (i / tokens, i % tokens)) {
            for part in [Part::Queries, Part::Keys, Part::Values] {
                let (
                    start,
                    Layout {
                        strides: [a, b, c, d],
                        ..
                    },
                ) = packed(&it, part);
                let at = |i| start + image * a + i / head_len * b + token * c + i % head_len * d;
                addresses.extend((0..heads * head_len).map(at));
            }
        }
        assert!(
            addresses
                .into_iter()
                .eq(0..batch * tokens * 3 * heads * head_len)
        );
    }
}

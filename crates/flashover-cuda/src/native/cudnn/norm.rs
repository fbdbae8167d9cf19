//! The graphs of a layer norm and its gradient.
//!
//! cuDNN normalizes over the axes that the weight has. What it calls the inverse variance is
//! `1 / sqrt(variance + epsilon)`.

use super::descriptor::Value;
use super::graph::{Graph, Layout, Tensor};
use crate::Result;
use crate::native::api::cudnn::cudnnBackendAttributeName_t::{self as Attribute, *};
use crate::native::api::cudnn::cudnnBackendAttributeType_t::*;
use crate::native::api::cudnn::cudnnBackendDescriptorType_t::*;
use crate::native::api::cudnn::cudnnBackendNormFwdPhase_t::CUDNN_NORM_FWD_TRAINING;
use crate::native::api::cudnn::cudnnBackendNormMode_t::CUDNN_LAYER_NORM;
use crate::node::LayerNorm;

const MODE: Value = Value::Enum(CUDNN_TYPE_NORM_MODE, CUDNN_LAYER_NORM as u32);

pub(super) fn forward(graph: &mut Graph, norm: &LayerNorm) -> Result<()> {
    let [all, rows, channels] = layouts(norm);
    let mut tensors = operands(
        graph,
        &[
            (CUDNN_ATTR_OPERATION_NORM_FWD_XDESC, "input", all),
            (CUDNN_ATTR_OPERATION_NORM_FWD_SCALE_DESC, "weight", channels),
            (CUDNN_ATTR_OPERATION_NORM_FWD_BIAS_DESC, "bias", channels),
            (CUDNN_ATTR_OPERATION_NORM_FWD_YDESC, "output", all),
            (CUDNN_ATTR_OPERATION_NORM_FWD_MEAN_DESC, "mean", rows),
            (
                CUDNN_ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC,
                "inverse_std",
                rows,
            ),
        ],
    )?;
    let epsilon = graph.scalar(f32::from_bits(norm.epsilon))?;
    tensors.push((CUDNN_ATTR_OPERATION_NORM_FWD_EPSILON_DESC, epsilon));
    let phase = Value::Enum(CUDNN_TYPE_NORM_FWD_PHASE, CUDNN_NORM_FWD_TRAINING as u32);
    graph.operation(
        CUDNN_BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR,
        &tensors,
        &[
            (CUDNN_ATTR_OPERATION_NORM_FWD_MODE, MODE),
            (CUDNN_ATTR_OPERATION_NORM_FWD_PHASE, phase),
        ],
        None,
    )
}

pub(super) fn backward(graph: &mut Graph, norm: &LayerNorm) -> Result<()> {
    let [all, rows, channels] = layouts(norm);
    let tensors = operands(
        graph,
        &[
            (CUDNN_ATTR_OPERATION_NORM_BWD_XDESC, "input", all),
            (CUDNN_ATTR_OPERATION_NORM_BWD_SCALE_DESC, "weight", channels),
            (CUDNN_ATTR_OPERATION_NORM_BWD_MEAN_DESC, "mean", rows),
            (
                CUDNN_ATTR_OPERATION_NORM_BWD_INV_VARIANCE_DESC,
                "inverse_std",
                rows,
            ),
            (CUDNN_ATTR_OPERATION_NORM_BWD_DYDESC, "grad", all),
            (CUDNN_ATTR_OPERATION_NORM_BWD_DXDESC, "input_grad", all),
            (
                CUDNN_ATTR_OPERATION_NORM_BWD_DSCALE_DESC,
                "weight_grad",
                channels,
            ),
            (
                CUDNN_ATTR_OPERATION_NORM_BWD_DBIAS_DESC,
                "bias_grad",
                channels,
            ),
        ],
    )?;
    graph.operation(
        CUDNN_BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR,
        &tensors,
        &[(CUDNN_ATTR_OPERATION_NORM_BWD_MODE, MODE)],
        None,
    )
}

/// Those of the activations, of a value for each row, and of a value for each channel.
fn layouts(&LayerNorm { rows, channels, .. }: &LayerNorm) -> [Layout; 3] {
    [[rows, 1, 1, channels], [rows, 1, 1, 1], [1, 1, 1, channels]].map(Layout::channels_last)
}

fn operands(
    graph: &mut Graph,
    all: &[(Attribute, &str, Layout)],
) -> Result<Vec<(Attribute, Tensor)>> {
    (all.iter())
        .map(|&(attribute, name, layout)| Ok((attribute, graph.operand(name, layout)?)))
        .collect()
}

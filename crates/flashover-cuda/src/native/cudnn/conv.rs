//! The graphs of a convolution and its gradients.

use super::descriptor::{Descriptor, Value};
use super::graph::{Graph, IN_F32, Layout, Tensor};
use crate::Result;
use crate::native::api::cudnn::cudnnBackendAttributeName_t::*;
use crate::native::api::cudnn::cudnnBackendAttributeType_t::*;
use crate::native::api::cudnn::cudnnBackendDescriptorType_t::*;
use crate::native::api::cudnn::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
use crate::native::api::cudnn::cudnnDataType_t::CUDNN_DATA_FLOAT;
use crate::native::api::cudnn::cudnnGenStatsMode_t::CUDNN_GENSTATS_SUM_SQSUM;
use crate::native::api::cudnn::cudnnPointwiseMode_t::*;
use crate::node::{Conv, Epilogue};

// A convolution writes `ONE × result + ZERO × output`, and with that zero reads no output.
const ONE: Value = Value::Float(1.0);
const ZERO: Value = Value::Float(0.0);

pub(super) fn forward(
    graph: &mut Graph,
    conv: &Conv,
    normalizes: bool,
    epilogue: Epilogue,
) -> Result<()> {
    let input = input(graph, conv, normalizes)?;
    let filters = graph.operand("filters", Layout::channels_last(conv.filters()))?;
    let output = graph.operand("output", Layout::channels_last(conv.output))?;
    let result = match epilogue {
        Epilogue::None | Epilogue::Statistics => output,
        Epilogue::Bias { .. } => graph.intermediate(output.layout, CUDNN_DATA_FLOAT)?,
    };
    graph.operation(
        CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
        &[
            (CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, input),
            (CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, filters),
            (CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, result),
        ],
        &[
            (CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, ONE),
            (CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, ZERO),
        ],
        Some((
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
            geometry(conv)?,
        )),
    )?;
    let channels = Layout::channels(conv.output[3]);
    match epilogue {
        Epilogue::None => Ok(()),
        Epilogue::Statistics => statistics(graph, output, channels),
        Epilogue::Bias { residual, relu } => {
            // The precompiled engines match this order: the residual, and then the bias.
            let mut sum = result;
            if residual {
                let residual = graph.operand("residual", output.layout)?;
                sum = graph.map(CUDNN_POINTWISE_ADD, &[sum, residual])?;
            }
            let bias = graph.operand("bias", channels)?;
            if !relu {
                return graph.map_into(CUDNN_POINTWISE_ADD, &[sum, bias], output);
            }
            let sum = graph.map(CUDNN_POINTWISE_ADD, &[sum, bias])?;
            graph.map_into(CUDNN_POINTWISE_RELU_FWD, &[sum], output)
        }
    }
}

pub(super) fn input_grad(graph: &mut Graph, conv: &Conv) -> Result<()> {
    let grad = graph.operand("grad", Layout::channels_last(conv.output))?;
    let filters = graph.operand("filters", Layout::channels_last(conv.filters()))?;
    let input_grad = graph.operand("input_grad", Layout::channels_last(conv.input))?;
    graph.operation(
        CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
        &[
            (CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, grad),
            (CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, filters),
            (CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, input_grad),
        ],
        &[
            (CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, ONE),
            (CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, ZERO),
        ],
        Some((
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
            geometry(conv)?,
        )),
    )
}

pub(super) fn filter_grad(graph: &mut Graph, conv: &Conv, normalizes: bool) -> Result<()> {
    let input = input(graph, conv, normalizes)?;
    let grad = graph.operand("grad", Layout::channels_last(conv.output))?;
    let filters_grad = graph.operand("filters_grad", Layout::channels_last(conv.filters()))?;
    graph.operation(
        CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
        &[
            (CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, input),
            (CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, grad),
            (CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, filters_grad),
        ],
        &[
            (CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, ONE),
            (CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, ZERO),
        ],
        Some((
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
            geometry(conv)?,
        )),
    )
}

/// The groups are missing here: cuDNN infers them from the input's and the filters' channels.
fn geometry(conv: &Conv) -> Result<Descriptor> {
    let [stride, padding, dilation] =
        [conv.stride, conv.padding, conv.dilation].map(|pair| pair.map(|it| it as i64));
    let mode = Value::Enum(CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION as u32);
    Descriptor::new(
        CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
        &[
            (CUDNN_ATTR_CONVOLUTION_COMP_TYPE, IN_F32),
            (CUDNN_ATTR_CONVOLUTION_CONV_MODE, mode),
            (CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Value::Int(2)),
            (CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, Value::Ints(&padding)),
            (CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, Value::Ints(&padding)),
            (CUDNN_ATTR_CONVOLUTION_DILATIONS, Value::Ints(&dilation)),
            (CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, Value::Ints(&stride)),
        ],
    )
}

/// The input as the convolution reads it.
fn input(graph: &mut Graph, conv: &Conv, normalizes: bool) -> Result<Tensor> {
    let input = graph.operand("input", Layout::channels_last(conv.input))?;
    if !normalizes {
        return Ok(input);
    }
    let channels = Layout::channels(conv.input[3]);
    let scale = graph.operand("scale", channels)?;
    let shift = graph.operand("shift", channels)?;
    let scaled = graph.map(CUDNN_POINTWISE_MUL, &[input, scale])?;
    let shifted = graph.map(CUDNN_POINTWISE_ADD, &[scaled, shift])?;
    // Both factors of a convolution have one type.
    let activated = graph.intermediate(input.layout, input.dtype)?;
    graph.map_into(CUDNN_POINTWISE_RELU_FWD, &[shifted], activated)?;
    Ok(activated)
}

fn statistics(graph: &mut Graph, output: Tensor, channels: Layout) -> Result<()> {
    // cuDNN does not promise to overwrite these, and its own tests pass zeros.
    let sums = graph.accumulator("sums", channels)?;
    let squares = graph.accumulator("squares", channels)?;
    let mode = Value::Enum(CUDNN_TYPE_GENSTATS_MODE, CUDNN_GENSTATS_SUM_SQSUM as u32);
    graph.operation(
        CUDNN_BACKEND_OPERATION_GEN_STATS_DESCRIPTOR,
        &[
            (CUDNN_ATTR_OPERATION_GENSTATS_XDESC, output),
            (CUDNN_ATTR_OPERATION_GENSTATS_SUMDESC, sums),
            (CUDNN_ATTR_OPERATION_GENSTATS_SQSUMDESC, squares),
        ],
        &[
            (CUDNN_ATTR_OPERATION_GENSTATS_MODE, mode),
            (CUDNN_ATTR_OPERATION_GENSTATS_MATH_PREC, IN_F32),
        ],
        None,
    )
}

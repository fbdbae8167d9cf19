//! Convolutions through cuDNN, fused with their neighbours where that has been timed as faster.

use super::{Activation, Affine, Norm};
use crate::node::{Conv, Epilogue, Type, Work};
use crate::program::Strategy;
use crate::{Builder, Slot};

/// cuDNN takes seconds to compile some fused engines. Fewer spared bytes than these are a few
/// microseconds, and never pay for that.
const WORTH_FUSING: usize = 8 << 20;

/// A convolution, with what lies before and after it.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    /// Its shapes.
    pub conv: Conv,
    /// `[height, width, in / groups, out]`.
    pub weight: Slot,
    /// One for each channel of the output.
    pub bias: Option<Slot>,
    /// The input goes through these first.
    pub input_norm: Option<(Norm, Activation)>,
    /// Whether a batch norm will measure the output.
    pub is_measured: bool,
    /// A norm with fixed statistics, a residual and an activation after it. They allow no gradient.
    pub folded: Option<(Norm, Option<Slot>, Activation)>,
}

impl Builder {
    /// The output of `layer` and of all that it holds.
    pub fn conv(&mut self, input: Slot, mut layer: Convolution) -> Slot {
        let (conv, dtype) = (layer.conv, self.precision);
        let (residual, activation) = match layer.folded {
            Some((norm, residual, activation)) => {
                self.fold(&mut layer, norm);
                (residual, activation)
            }
            None => (None, Activation::Identity),
        };
        let filters = self.filters(conv, layer.weight);
        let (normalizes, epilogue) = self.choose(input, &layer, (residual, activation));

        // The gradient goes to `source`. If cuDNN normalises, that is never written.
        let (source, mut read) = match layer.input_norm {
            Some((norm, activation)) if normalizes => {
                let unwritten = self.like(input);
                let source = self.as_normalized(unwritten, input, norm, None, activation);
                (source, vec![input, norm.scale, norm.shift])
            }
            Some((norm, activation)) => {
                let source = self.normalize(input, norm, None, activation);
                (source, vec![source])
            }
            None => (input, vec![input]),
        };
        read.iter_mut().for_each(|it| *it = self.round(*it));
        let mut operands = [&read[..], &[filters]].concat();
        let mut fused_bias = None;
        if let Epilogue::Bias { .. } = epilogue {
            fused_bias = layer.bias;
            operands.extend(layer.bias.into_iter().chain(residual));
        }
        let work = Work::Conv {
            conv,
            normalizes,
            epilogue,
        };
        let written = self.node(dtype, work, &operands);
        if let [output, sums, squares] = written[..] {
            self.measured.insert(output, [sums, squares]);
        }

        let operands = [Some(source), Some(filters), layer.bias];
        let output = match (layer.bias, fused_bias) {
            (Some(bias), None) => {
                let mut rest = Affine::by_channel(written[0].len, bias.len);
                (rest.term, rest.residual) = (Some(bias), residual);
                self.apply(dtype, written[0], &rest, activation)
            }
            _ => written[0],
        };
        self.with_backward(output, operands, move |builder, grad| {
            builder.add_grad_with(layer.bias, |it| it.channel_sums(grad, conv.output[3]));
            let grad = builder.round(grad);
            read.push(grad);
            let of_filters = Work::ConvFilterGrad { conv, normalizes };
            builder.add_grad_with(filters, |it| it.node(dtype, of_filters, &read)[0]);
            let of_input = Work::ConvInputGrad(conv);
            builder.add_grad_with(source, |it| it.node(dtype, of_input, &[grad, filters])[0]);
        })
    }

    /// Its forward pass is the input gradient of `conv`, which leads from its output to its input.
    pub fn conv_transpose(&mut self, input: Slot, conv: Conv, weight: Slot) -> Slot {
        let (filters, rounded, dtype) = (
            self.filters(conv, weight),
            self.round(input),
            self.precision,
        );
        let output = self.node(dtype, Work::ConvInputGrad(conv), &[rounded, filters])[0];
        self.with_backward(output, [input, filters], move |builder, grad| {
            let (grad, normalizes) = (builder.round(grad), false);
            let of_filters = Work::ConvFilterGrad { conv, normalizes };
            builder.add_grad_with(filters, |it| {
                it.node(dtype, of_filters, &[grad, rounded])[0]
            });
            let of_input = Work::Conv {
                conv,
                normalizes,
                epilogue: Epilogue::None,
            };
            builder.add_grad_with(input, |it| it.node(dtype, of_input, &[grad, filters])[0]);
        })
    }

    /// `weight` in cuDNN's order, and in the type of products.
    fn filters(&mut self, conv: Conv, weight: Slot) -> Slot {
        let [outs, ..] = conv.filters();
        self.permute_as(self.precision, weight, &[weight.len / outs, outs], &[1, 0])
    }

    /// Moves the scale of `norm` into the weights, and its shift into the bias.
    fn fold(&mut self, layer: &mut Convolution, norm: Norm) {
        let mut scaled = |input: Slot, term| {
            let mut affine = Affine::by_channel(input.len, norm.scale.len);
            (affine.factor, affine.term) = (Some(norm.scale), term);
            self.apply(Type::F32, input, &affine, Activation::Identity)
        };
        layer.weight = scaled(layer.weight, None);
        layer.bias = Some((layer.bias).map_or(norm.shift, |bias| scaled(bias, Some(norm.shift))));
    }

    /// Whether cuDNN normalises the input, and what it does with the output.
    fn choose(
        &mut self,
        input: Slot,
        layer: &Convolution,
        (residual, activation): (Option<Slot>, Activation),
    ) -> (bool, Epilogue) {
        let (conv, size) = (layer.conv, self.precision.size());
        let [input_bytes, output_bytes] =
            [conv.input, conv.output].map(|it| size * it.iter().product::<usize>());
        // Each fusion with the bytes that it spares our own kernels. cuDNN's sums of squares are
        // too coarse for `f32`, since they are not centred.
        let mut epilogues = vec![(Epilogue::None, 0)];
        match (layer.bias, activation) {
            (Some(_), Activation::Identity | Activation::Relu) => {
                let (residual, relu) = (residual.is_some(), activation == Activation::Relu);
                epilogues.push((Epilogue::Bias { residual, relu }, 2 * output_bytes));
            }
            (None, _) if layer.is_measured && self.precision != Type::F32 => {
                epilogues.push((Epilogue::Statistics, output_bytes));
            }
            _ => {}
        }
        let mut prologues = vec![(false, 0)];
        if matches!(layer.input_norm, Some((_, Activation::Relu))) && input.dtype == self.precision
        {
            prologues.push((true, 2 * input_bytes));
        }
        let is_worth_trying =
            |spared: usize| self.always_fuses || spared == 0 || spared >= WORTH_FUSING;
        epilogues.retain(|it| is_worth_trying(it.1));
        prologues.retain(|it| is_worth_trying(it.1));
        let most = 2 * (input_bytes + output_bytes);
        let (mut choices, mut strategies): (Vec<_>, Vec<Strategy>) = Default::default();
        for (normalizes, before) in prologues {
            for &(epilogue, after) in &epilogues {
                let mut works = vec![Work::Conv {
                    conv,
                    normalizes,
                    epilogue,
                }];
                if self.wants(layer.weight) {
                    works.push(Work::ConvFilterGrad { conv, normalizes });
                }
                choices.push((normalizes, epilogue));
                strategies.push((works, most - before - after));
            }
        }
        choices[self.fastest(&strategies)]
    }
}

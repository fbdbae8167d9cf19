//! Convolution with the norms around it, its transpose, and linear layers as its simplest case.

use std::sync::Arc;

use burn::tensor::Shape;
use flashover_kernels::{
    Conv, Epilogue, Expansion, Half, Input, Isa, MomentGrad, Prepared, channel_sums, with_type,
};
use flashover_profile::{self as profile, Op};

use super::dense::Stored;
use super::norm::{Normalizer, input_norm_span, parameter_grads};
use super::rearrange::zeros;
use super::{Call, Cpu, Dense, Done, Grad, Kept, Tensor, Upstream, done};
use crate::graph::derived::Derived;
use crate::graph::op::{
    self, BIAS, BatchNorm, Convolution, INPUT, INPUT_NORM, OUTPUT_NORM, Output, RESIDUAL, WEIGHT,
    Window,
};

/// A convolution's parts that both passes need.
struct Product {
    geometry: Conv,
    weight: Dense,
    half: Option<Half>,
    input_norm: Option<Normalizer>,
    /// The channels of the buffer whose first ones are the input, if it lies in one.
    pitch: Option<usize>,
}

impl Product {
    /// `values` as the convolution multiplies them.
    fn read<'a>(&'a self, mut values: Input<'a>) -> Input<'a> {
        if let Some(pitch) = self.pitch {
            values = values.pitch(pitch);
        }
        if let Some(normalizer) = &self.input_norm {
            let (scale, shift, activation) = normalizer.norm.affine();
            values = values.normalized(scale, shift, activation);
        }
        values.rounded(self.half)
    }

    /// With a cache of `prepared` weights, they are packed once for many calls.
    fn forward<E: Stored>(
        &self,
        input: &Dense,
        epilogue: Epilogue<E>,
        prepared: Option<&Derived<Prepared>>,
    ) -> Vec<E> {
        let (isa, input, weight) = (Isa::active(), self.read(input.input()), &self.weight);
        let Some(prepared) = prepared else {
            return (self.geometry).forward(isa, input, weight.values(), epilogue);
        };
        let prepared = prepared.get(
            [weight].into_iter(),
            |prepared| prepared.fits(isa, &self.geometry, self.half),
            || self.geometry.prepare(isa, weight.values(), self.half),
        );
        prepared.forward(input, epilogue)
    }

    /// Runs a node without a fused output norm. If it `measures`, it gives its output's moments too.
    fn run(self, mut call: Call, measures: bool, prepared: Option<&Derived<Prepared>>) -> Done {
        let (input, bias) = (call.take(INPUT), call.maybe(BIAS));
        let shape = call.node.shape.clone();
        let output = with_type!(input.is_bf16(), |E| {
            let epilogue = Epilogue::<E> {
                bias: bias.as_ref().map(Dense::values),
                ..Epilogue::default()
            };
            if measures {
                let (input, weight) = (self.read(input.input()), self.weight.values());
                let (output, moments) =
                    (self.geometry).forward_with_moments(Isa::active(), input, weight, epilogue);
                Tensor {
                    values: Dense::new(output, shape),
                    moments: Some(Arc::new(moments)),
                }
            } else {
                let prepared = prepared.filter(|_| !call.node.needs_grad);
                Dense::new(self.forward(&input, epilogue, prepared), shape).into()
            }
        });
        let wanted = Wanted {
            input: call.wants(INPUT).then(|| call.shape(INPUT).clone()),
            weight: call.wants(WEIGHT),
            bias: call.wants(BIAS),
            input_norm: ([INPUT, INPUT_NORM, INPUT_NORM + 1].iter())
                .any(|&place| self.input_norm.is_some() && call.wants(place))
                .then(|| input_norm_span(&call)),
        };
        let backward = move |upstream: Upstream| {
            with_type!(upstream.grad.values.is_bf16(), |E| self
                .backward::<E>(upstream, wanted))
        };
        (output, Box::new(backward))
    }

    fn backward<E: Stored>(&self, upstream: Upstream, wanted: Wanted) -> Vec<Option<Grad>> {
        let (isa, geometry, weight) = (Isa::active(), &self.geometry, self.weight.values());
        let (grad, mut input) = (upstream.grad.values, upstream.input);
        let factor = grad.input().rounded(self.half);
        let mut grads: Vec<Option<Grad>> = (0..INPUT_NORM + 2).map(|_| None).collect();
        if let Some(input) = input.as_ref().filter(|_| wanted.weight) {
            let values = geometry.weight_grad(isa, self.read(input.input()), factor);
            grads[WEIGHT] = Some(Dense::new(values, self.weight.shape()).into());
        }
        if wanted.bias {
            let sums = channel_sums::<E>(isa, grad.elements(), geometry.out_channels);
            grads[BIAS] = Some(Dense::vector(sums).into());
        }
        let Some(normalizer) = &self.input_norm else {
            // Freed first, so that its gradient can take its place.
            drop(input);
            grads[INPUT] = wanted.input.map(|shape| match upstream.sum.take() {
                Some(mut sum) => {
                    geometry.add_input_grad(isa, factor, weight, sum.values.elements_mut::<E>());
                    sum
                }
                None => Dense::new(geometry.input_grad::<E>(isa, factor, weight), shape).into(),
            });
            return grads;
        };
        let Some((span, input)) = wanted.input_norm.zip(input.take()) else {
            return grads;
        };
        let of_norm = geometry.input_grad::<E>(isa, factor, weight);
        drop(grad);
        let _span = span.enter();
        let (of_input, of_parameters) = match self.pitch {
            None => {
                let mut grad = Dense::new(of_norm, geometry.input);
                let of_parameters = normalizer.backward(input, &mut grad);
                (grad.into(), of_parameters)
            }
            Some(pitch) => {
                let (buffer, norm) = (input.restore_shared(), &normalizer.norm);
                let sum = upstream.sum.take();
                let mut sum = sum.unwrap_or_else(|| zeros::<f32>(buffer.shape().dims()).into());
                let direct = sum.values.values_mut();
                let of_parameters = norm.add_direct_grad(isa, buffer.elements(), &of_norm, direct);
                if normalizer.own_moments {
                    let of_moments = sum.of_moments.get_or_insert_with(|| MomentGrad::new(pitch));
                    of_moments.add(norm, &of_parameters, geometry.input[..3].iter().product());
                }
                (sum, of_parameters)
            }
        };
        grads[INPUT] = Some(of_input);
        [grads[INPUT_NORM], grads[INPUT_NORM + 1]] =
            parameter_grads(of_parameters).map(|grad| grad.map(Grad::from));
        grads
    }
}

/// The gradients that a backward pass must give.
struct Wanted {
    input: Option<Shape>,
    weight: bool,
    bias: bool,
    /// Those of the input's norm, with the profiler's span for them.
    input_norm: Option<profile::Backward>,
}

impl Cpu {
    pub(super) fn conv(&self, mut call: Call, op: &Convolution) -> Done {
        let geometry = (op.window).geometry(call.shape(INPUT).dims(), call.shape(WEIGHT).dims());
        let product = Product {
            geometry,
            half: self.half,
            input_norm: (op.input_norm.as_ref())
                .map(|it| self.normalizer(&mut call, it, INPUT_NORM)),
            pitch: match call.graph[call.node.operand(INPUT)].op {
                op::Op::Append { channels, .. } if channels > geometry.input[3] => Some(channels),
                _ => None,
            },
            weight: call.take(WEIGHT),
        };
        match &op.output {
            Output::Plain => product.run(call, false, Some(&op.prepared)),
            Output::BeforeNorm { measures } => product.run(call, *measures, Some(&op.prepared)),
            Output::Expanded(norm) => self.expand(call, product, norm),
            Output::Folded(norm) => {
                let parameters = [OUTPUT_NORM, OUTPUT_NORM + 1].map(|place| call.take(place));
                let norm = Normalizer::fixed(norm, parameters, call.maybe(BIAS)).norm;
                let (input, residual) = (call.take(INPUT), call.maybe(RESIDUAL));
                let output = with_type!(input.is_bf16(), |E| {
                    let epilogue = norm.epilogue(residual.as_ref().map(Dense::elements::<E>));
                    let output = product.forward(&input, epilogue, Some(&op.prepared));
                    Dense::new(output, geometry.output())
                });
                done(output, |_| [])
            }
        }
    }

    fn expand(&self, mut call: Call, product: Product, op: &BatchNorm) -> Done {
        let (isa, geometry) = (Isa::active(), product.geometry);
        let (input, residual) = (call.take(INPUT), call.maybe(RESIDUAL));
        let (expansion, moments) = {
            let len = input.shape().num_elements();
            let (flops, bytes) = (
                2 * len * geometry.input[3],
                2 * len * call.node.dtype.size(),
            );
            let describe = || Op::new("batch_moments", [geometry.input]).forward(flops, bytes);
            let _span = profile::op(describe);
            with_type!(input.is_bf16(), |E| {
                let operands = (input.elements::<E>(), product.weight.values());
                Expansion::measure(isa, geometry, operands, self.half)
            })
        };
        let parameters = [OUTPUT_NORM, OUTPUT_NORM + 1].map(|place| call.take(place));
        let pixels = geometry.input[..3].iter().product();
        let norm = (self.normalizer_of_batch(op, parameters, (&moments, pixels))).norm;
        let output = with_type!(input.is_bf16(), |E| {
            let residual = residual.as_ref().map(Dense::elements::<E>);
            let output = expansion.forward(isa, input.input(), &norm, residual);
            Dense::new(output, geometry.output())
        });
        let wants_input = call.wants(INPUT);
        done(output, move |mut upstream| {
            let (input, mut grad) = (upstream.input(), upstream.grad.values);
            let (of_input, of_weight, of_norm) = with_type!(grad.is_bf16(), |E| {
                let sums = match upstream.output.map(Kept::restore) {
                    Some(it) => norm.undo_activation::<E>(isa, it.elements(), grad.elements_mut()),
                    None => channel_sums::<E>(isa, grad.elements(), geometry.out_channels),
                };
                let sum = upstream.sum.take();
                let sum = wants_input.then(|| sum.as_ref().map(|it| it.values.elements::<E>()));
                let grads =
                    expansion.backward(isa, input.input(), &norm, (grad.elements(), sums), sum);
                let of_input = grads.input.map(|it| Dense::new(it, geometry.input));
                (of_input, grads.weight, grads.norm)
            });
            let of_weight = Some(Dense::new(of_weight, geometry.weight()));
            let [weight, bias] = parameter_grads(of_norm);
            [of_input, of_weight, None, Some(grad), weight, bias]
        })
    }

    pub(super) fn linear(&self, mut call: Call, prepared: Option<&Derived<Prepared>>) -> Done {
        let [ins, outs] = call.shape(WEIGHT).dims();
        let rows = call.shape(INPUT).num_elements() / ins;
        let product = Product {
            geometry: Conv::new([rows, 1, 1, ins], outs, 1),
            weight: call.take(WEIGHT),
            half: self.half,
            input_norm: None,
            pitch: None,
        };
        product.run(call, false, prepared)
    }

    /// Its forward pass is a convolution's input gradient, and the other way round.
    pub(super) fn conv_transpose(&self, mut call: Call, window: Window) -> Done {
        let geometry = window.geometry(call.node.shape.dims(), call.shape(WEIGHT).dims());
        let (isa, half, wants_input) = (Isa::active(), self.half, call.wants(INPUT));
        let (input, weight) = (call.take(INPUT), call.take(WEIGHT));
        let output = geometry.input_grad::<f32>(isa, input.input().rounded(half), weight.values());
        done(Dense::new(output, geometry.input), move |upstream| {
            let grad = upstream.grad.values.input().rounded(half);
            let of_input = wants_input
                .then(|| geometry.forward::<f32>(isa, grad, weight.values(), Epilogue::default()));
            let of_weight = (upstream.input.as_ref())
                .map(|input| geometry.weight_grad(isa, grad, input.input().rounded(half)));
            [
                of_input.map(|values| Dense::new(values, geometry.output())),
                of_weight.map(|values| Dense::new(values, weight.shape())),
            ]
        })
    }
}

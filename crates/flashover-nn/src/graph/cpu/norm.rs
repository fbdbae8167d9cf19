//! Batch norm, alone or for the operation that it is fused into; layer norm and group norm.

use std::sync::Arc;

use burn::tensor::Tensor;
use flashover_kernels::{GroupNorm, Isa, LayerNorm, Moments, Norm, NormGrads, with_type};
use flashover_profile::{self as profile, Op};

use super::{Call, Cpu, Dense, Done, Kept, done};
use crate::graph::op::{
    BIAS, BatchNorm, INPUT, INPUT_NORM, RESIDUAL, Statistics, WEIGHT, unbiased,
};
use crate::layers::Buffer;
use crate::parallel::Joint;

/// A batch norm with the statistics that it uses in this pass.
#[derive(Clone)]
pub(super) struct Normalizer {
    pub norm: Arc<Norm>,
    /// Whether those are its input's, so that the gradient flows through them too.
    pub own_moments: bool,
}

/// The statistics of a batch of images.
pub(super) fn measure(input: &Dense) -> Moments {
    let (shape, size) = (input.shape(), if input.is_bf16() { 2 } else { 4 });
    let len = shape.num_elements();
    let _span = profile::op(|| Op::new("batch_moments", [&shape]).forward(3 * len, len * size));
    with_type!(input.is_bf16(), |E| Moments::of::<E>(
        Isa::active(),
        input.elements(),
        shape[3]
    ))
}

pub(super) fn parameter_grads(grads: NormGrads) -> [Option<Dense>; 2] {
    [grads.weight, grads.bias].map(Dense::vector).map(Some)
}

impl Normalizer {
    /// With the running statistics, and the bias of the layer before it folded in.
    pub(super) fn fixed(
        op: &BatchNorm,
        [weight, bias]: [Dense; 2],
        bias_before: Option<Dense>,
    ) -> Self {
        let statistics = &op.statistics;
        let [mean, variance] =
            [&statistics.mean, &statistics.variance].map(|it| Dense::of(it.get()));
        let make = || {
            let [mut mean, variance] = [&mean, &variance].map(|it| it.values().to_vec());
            let biases = bias_before.iter().flat_map(Dense::values);
            (mean.iter_mut().zip(biases)).for_each(|(mean, bias)| *mean -= bias);
            let parameters = [weight.values(), bias.values()];
            let moments = Moments { mean, variance };
            Norm::new(&moments, parameters, statistics.epsilon, op.activation)
        };
        let sources = [&mean, &variance, &weight, &bias].into_iter();
        let fits = |norm: &Norm| norm.affine().2 == op.activation;
        Self {
            norm: (statistics.fixed).get(sources.chain(&bias_before), fits, make),
            own_moments: false,
        }
    }

    /// Turns `grad` into the input's gradient, for a norm without a residual.
    pub(super) fn backward(&self, input: Kept, grad: &mut Dense) -> NormGrads {
        let (isa, input) = (Isa::active(), input.restore());
        with_type!(input.is_bf16(), |E| {
            (self.norm).backward::<E>(isa, input.elements(), grad.elements_mut(), self.own_moments)
        })
    }
}

impl Cpu {
    /// For a batch of so many `pixels` with these `moments`, which update the running statistics.
    pub(super) fn normalizer_of_batch(
        &self,
        op: &BatchNorm,
        parameters: [Dense; 2],
        (moments, pixels): (&Moments, usize),
    ) -> Normalizer {
        let joined = (self.replica.as_ref()).and_then(|it| Joint::measure(it, moments, pixels));
        let (joint, joined) = joined.unzip();
        let pixels = joint.as_ref().map_or(pixels, |joint| joint.pixels);
        if pixels < 2 {
            return Normalizer::fixed(op, parameters, None);
        }
        let moments = joined.as_ref().unwrap_or(moments);
        update_running_statistics(&op.statistics, moments, pixels);
        let parameters = parameters.each_ref().map(Dense::values);
        let norm = Norm::new(moments, parameters, op.statistics.epsilon, op.activation);
        Normalizer {
            norm: Arc::new(norm.within(joint.map(|it| it as _))),
            own_moments: true,
        }
    }

    /// For a norm of the call's input, whose weight and bias are at `place` and after it.
    pub(super) fn normalizer(&self, call: &mut Call, op: &BatchNorm, place: usize) -> Normalizer {
        let parameters = [place, place + 1].map(|place| call.take(place));
        if !op.uses_batch {
            return Normalizer::fixed(op, parameters, None);
        }
        let input = call.operands[INPUT].as_ref().expect("it is taken later");
        let moments = (input.moments.clone()).unwrap_or_else(|| measure(&input.values).into());
        let pixels = call.shape(INPUT)[..3].iter().product();
        self.normalizer_of_batch(op, parameters, (&moments, pixels))
    }

    pub(super) fn batch_norm(&self, mut call: Call, op: &BatchNorm) -> Done {
        let normalizer = self.normalizer(&mut call, op, WEIGHT);
        let (input, residual) = (call.take(INPUT), call.maybe(RESIDUAL));
        let output = with_type!(input.is_bf16(), |E| {
            let residual = residual.as_ref().map(Dense::elements::<E>);
            let output = (normalizer.norm).forward(Isa::active(), input.elements(), residual);
            Dense::new(output, input.shape())
        });
        done(output, move |mut upstream| {
            let (input, mut grad) = (upstream.input(), upstream.grad.values);
            let Some(output) = upstream.output.map(Kept::restore) else {
                let [weight, bias] = parameter_grads(normalizer.backward(input, &mut grad));
                return [Some(grad), weight, bias, None];
            };
            let mut input = input.restore();
            let grads = with_type!(input.is_bf16(), |E| {
                normalizer.norm.backward_with_residual::<E>(
                    Isa::active(),
                    [input.elements_mut(), grad.elements_mut()],
                    output.elements(),
                    normalizer.own_moments,
                )
            });
            let [weight, bias] = parameter_grads(grads);
            [Some(input), weight, bias, Some(grad)]
        })
    }
}

/// The profiler's span for the backward pass of a norm that a convolution applies as it reads.
pub(super) fn input_norm_span(call: &Call) -> profile::Backward {
    let [input, weight] = [INPUT, INPUT_NORM].map(|it| &call.graph[call.node.operand(it)]);
    let _module = crate::graph::cost::enter_module(weight);
    let len = input.shape.num_elements();
    let bytes = 5 * len * input.dtype.size();
    profile::op(|| Op::new("batch_norm", [&input.shape]).backward(10 * len, bytes)).backward()
}

fn update_running_statistics(statistics: &Statistics, batch: &Moments, pixels: usize) {
    let momentum = statistics.momentum;
    let approach = |buffer: &Buffer<Tensor<1>>, measured: &[f32], factor: f64| {
        buffer.update(|running| {
            let mut running = Dense::of(running);
            for (running, &measured) in running.values_mut().iter_mut().zip(measured) {
                let kept = (1.0 - momentum) * f64::from(*running);
                *running = (kept + momentum * factor * f64::from(measured)) as f32;
            }
            running.into_tensor()
        });
    };
    approach(&statistics.mean, &batch.mean, 1.0);
    approach(&statistics.variance, &batch.variance, unbiased(pixels));
    statistics.batches.update(|count| count + 1);
}

pub(super) fn layer_norm(mut call: Call, epsilon: f32) -> Done {
    let [input, weight, bias] = [INPUT, WEIGHT, BIAS].map(|place| call.take(place));
    fn kernel(weight: &Dense, epsilon: f32) -> LayerNorm<'_> {
        let weight = weight.values();
        LayerNorm { weight, epsilon }
    }
    let output = kernel(&weight, epsilon).forward(Isa::active(), input.values(), bias.values());
    done(Dense::new(output, input.shape()), move |mut upstream| {
        let (input, mut grad) = (upstream.input().restore(), upstream.grad.values);
        let kernel = kernel(&weight, epsilon);
        let [weight, bias] =
            parameter_grads(kernel.backward(Isa::active(), input.values(), grad.values_mut()));
        [Some(grad), weight, bias]
    })
}

pub(super) fn group_norm(mut call: Call, groups: usize, epsilon: f32) -> Done {
    let [input, weight, bias] = [INPUT, WEIGHT, BIAS].map(|place| call.take(place));
    let settings = GroupNorm {
        images: input.shape()[0],
        groups,
        weight: &[],
        epsilon,
    };
    let kernel = GroupNorm {
        weight: weight.values(),
        ..settings
    };
    let output = kernel.forward(Isa::active(), input.values(), bias.values());
    done(Dense::new(output, input.shape()), move |mut upstream| {
        let (input, mut grad) = (upstream.input().restore(), upstream.grad.values);
        let kernel = GroupNorm {
            weight: weight.values(),
            ..settings
        };
        let [weight, bias] =
            parameter_grads(kernel.backward(Isa::active(), input.values(), grad.values_mut()));
        [Some(grad), weight, bias]
    })
}

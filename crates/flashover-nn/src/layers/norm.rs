//! The batch-norm layer.

use std::sync::Arc;

use burn::module::{Flag, Module, Param};
use burn::tensor::{Device, Int, Tensor};
use flashover_kernels::{Activation, Moments, Norm};
use flashover_profile::module;

use super::buffer::Buffer;
use crate::ops::derived::Derived;
use crate::ops::norm::Normalize;
use crate::ops::{self, Dense, Pending, gpu};
use crate::parallel::{Joint, shares_statistics};
use crate::summary;

/// Batch norm over `[N, H, W, C]`.
///
/// It uses the batch's statistics, and updates its running ones, unless the module is frozen or
/// [`valid`](Module::valid). A batch with one value a channel has no variance, so there too it uses
/// the running statistics, where PyTorch raises an error.
#[derive(Module, Debug)]
pub struct BatchNorm2d {
    weight: Param<Tensor<1>>,
    bias: Param<Tensor<1>>,
    running_mean: Buffer<Tensor<1>>,
    running_var: Buffer<Tensor<1>>,
    num_batches_tracked: Buffer<Tensor<1, Int>>,
    training: Param<Flag>,
    momentum: f64,
    epsilon: f64,
    #[module(skip)]
    fixed: Derived<Norm>,
}

/// The options of a [`BatchNorm2d`], with PyTorch's defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct BatchNorm2dBuilder {
    channels: usize,
    momentum: f64,
    epsilon: f64,
}

impl BatchNorm2d {
    /// Starts a norm over this many channels.
    pub fn new(channels: usize) -> BatchNorm2dBuilder {
        BatchNorm2dBuilder {
            channels,
            momentum: 0.1,
            epsilon: 1e-5,
        }
    }

    /// Applies the layer. After a convolution, [`conv_norm`](super::conv_norm) is faster.
    pub fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        self.forward_activated(input, Activation::Identity)
    }

    /// Applies the layer and `activation` in one pass.
    pub fn forward_activated(&self, input: Tensor<4>, activation: Activation) -> Tensor<4> {
        self.defer(input, activation).into_tensor()
    }

    /// Measures the batch, and leaves to the next layer what that can do for less.
    #[doc(hidden)]
    pub fn defer(&self, input: Tensor<4>, activation: Activation) -> Pending {
        self.fused(input.into(), None, None, activation)
    }

    /// `input` has no norm to come. `moments` are its own, if they are known; a stack's must be.
    pub(super) fn fused(
        &self,
        mut input: Pending,
        moments: Option<&Moments>,
        residual: Option<Tensor<4>>,
        activation: Activation,
    ) -> Pending {
        let _module = module(self.weight.id.val());
        if residual.is_some() && !activation.is_known_by_output() {
            let sum = self.fused(input, moments, residual, Activation::Identity);
            return ops::activate(sum.into_tensor(), activation).into();
        }
        self.expect(input.shape, residual.as_ref());
        if !ops::is_on_cpu(&input.tensor) {
            return self.on_gpu(input.tensor, residual, activation).into();
        }
        input.norm = Some(match (self.measures(input.shape), moments) {
            (true, Some(moments)) => self.of_batch(input.shape, moments, activation),
            (true, None) => {
                self.of_batch(input.shape, &ops::norm::moments(&input.tensor), activation)
            }
            (false, _) => self.with_parameters(self.fixed(None, activation), false),
        });
        // The other activations cost more to work out again than to keep.
        if residual.is_none() && activation.is_known_by_output() {
            return input;
        }
        input.plus(residual).into()
    }

    /// The layer for a batch with these moments, which the running statistics take in.
    pub(super) fn of_batch(
        &self,
        shape: [usize; 4],
        moments: &Moments,
        activation: Activation,
    ) -> (Normalize, [Tensor<1>; 2]) {
        let own_pixels = shape[..3].iter().product();
        let (joint, joined) = Joint::measure(|| moments.clone(), own_pixels).unzip();
        let pixels = joint.as_ref().map_or(own_pixels, |joint| joint.pixels);
        if pixels < 2 {
            return self.with_parameters(self.fixed(None, activation), false);
        }
        let moments = joined.as_ref().unwrap_or(moments);
        self.track(moments, pixels);
        let norm = self.norm(moments, activation);
        self.with_parameters(Arc::new(norm.within(joint.map(|it| it as _))), true)
    }

    fn with_parameters(&self, norm: Arc<Norm>, own_moments: bool) -> (Normalize, [Tensor<1>; 2]) {
        let normalize = Normalize {
            id: self.weight.id,
            norm,
            own_moments,
        };
        (normalize, [self.weight.val(), self.bias.val()])
    }

    fn on_gpu(
        &self,
        input: Tensor<4>,
        residual: Option<Tensor<4>>,
        activation: Activation,
    ) -> Tensor<4> {
        let (mean, variance) = (&self.running_mean, &self.running_var);
        let pixels = input.dims()[..3].iter().product();
        let measure = || gpu::Moments::of(input.clone()).joined(pixels);
        let moments = match self.measures(input.dims()).then(measure) {
            Some((batch, pixels @ 2..)) => {
                let (share, factor) = (self.momentum, self.momentum * unbiased(pixels));
                mean.update(|old| old * (1.0 - share) + batch.mean.clone() * share);
                variance.update(|old| old * (1.0 - share) + batch.variance.clone() * factor);
                self.num_batches_tracked.update(|count| count + 1);
                batch
            }
            _ => gpu::Moments {
                mean: mean.get(),
                variance: variance.get(),
                source: gpu::Source::Fixed,
            },
        };
        let parameters = [self.weight.val(), self.bias.val()];
        gpu::batch_norm(
            input,
            parameters,
            residual,
            (moments, self.epsilon),
            activation,
        )
    }

    /// Whether it needs the statistics of a batch of this shape.
    pub(super) fn measures(&self, [images, height, width, _]: [usize; 4]) -> bool {
        self.training.is_enabled() && (images * height * width > 1 || shares_statistics())
    }

    /// Whether the layer is a constant scale and shift.
    pub(super) fn is_fixed(&self) -> bool {
        let is_trained = self.weight.val().is_tracked() || self.bias.val().is_tracked();
        !self.training.is_enabled() && !is_trained
    }

    /// The layer with its running statistics, taking in the bias of the layer before it.
    pub(super) fn fixed(
        &self,
        bias_before: Option<Tensor<1>>,
        activation: Activation,
    ) -> Arc<Norm> {
        let (mean, variance) = (self.running_mean.get(), self.running_var.get());
        let own = [mean, variance, self.weight.val(), self.bias.val()].map(Dense::of);
        let bias_before = bias_before.map(Dense::of);
        let make = || {
            let [mut mean, variance] = [&own[0], &own[1]].map(|it| it.values().to_vec());
            let biases = bias_before.iter().flat_map(Dense::values);
            mean.iter_mut()
                .zip(biases)
                .for_each(|(mean, bias)| *mean -= bias);
            self.norm(&Moments { mean, variance }, activation)
        };
        let fits = |norm: &Norm| norm.affine().2 == activation;
        self.fixed.get(own.iter().chain(&bias_before), fits, make)
    }

    /// Checks the shapes of a call, and tells a summary of it.
    pub(super) fn expect(&self, shape: [usize; 4], residual: Option<&Tensor<4>>) {
        let [channels] = self.weight.dims();
        assert!(
            shape[3] == channels,
            "a batch norm of {channels} channels cannot take {shape:?} as [N, H, W, C]"
        );
        if let Some(given) = residual.map(Tensor::dims) {
            assert!(
                given == shape,
                "a residual of {given:?} cannot be added to {shape:?}"
            );
        }
        summary::observe(self.weight.id, &shape, 0);
    }

    fn norm(&self, moments: &Moments, activation: Activation) -> Norm {
        let [weight, bias] = [self.weight.val(), self.bias.val()].map(Dense::of);
        Norm::new(
            moments,
            [weight.values(), bias.values()],
            self.epsilon,
            activation,
        )
    }

    fn track(&self, batch: &Moments, pixels: usize) {
        let approach = |buffer: &Buffer<Tensor<1>>, measured: &[f32], factor: f64| {
            buffer.update(|running| {
                let mut running = Dense::of(running);
                for (running, &measured) in running.values_mut().iter_mut().zip(measured) {
                    let kept = (1.0 - self.momentum) * f64::from(*running);
                    *running = (kept + self.momentum * factor * f64::from(measured)) as f32;
                }
                running.into_tensor()
            });
        };
        approach(&self.running_mean, &batch.mean, 1.0);
        approach(&self.running_var, &batch.variance, unbiased(pixels));
        self.num_batches_tracked.update(|count| count + 1);
    }
}

/// The factor from the variance of so many pixels to the estimate that the running one follows.
fn unbiased(pixels: usize) -> f64 {
    pixels as f64 / (pixels - 1) as f64
}

impl BatchNorm2dBuilder {
    /// The share of each batch in the running statistics.
    pub fn momentum(mut self, momentum: f64) -> Self {
        self.momentum = momentum;
        self
    }

    /// What is added to the variance.
    pub fn eps(mut self, eps: f64) -> Self {
        self.epsilon = eps;
        self
    }

    /// Makes the layer.
    pub fn init(&self, device: &Device) -> BatchNorm2d {
        let filled = |value: f32| Tensor::full([self.channels], value, device);
        let count = Tensor::zeros([1], device);
        BatchNorm2d {
            weight: Param::from_tensor(filled(1.0)),
            bias: Param::from_tensor(filled(0.0)),
            running_mean: Buffer::new(filled(0.0).without_autodiff()),
            running_var: Buffer::new(filled(1.0).without_autodiff()),
            num_batches_tracked: Buffer::new(count.without_autodiff()),
            training: Param::from_bool(true),
            momentum: self.momentum,
            epsilon: self.epsilon,
            fixed: Derived::default(),
        }
    }
}

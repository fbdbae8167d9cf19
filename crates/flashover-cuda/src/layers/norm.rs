//! Batch norm and group norm: measuring, applying with a residual and an activation, and back.
//!
//! cuDNN measures and applies a batch norm where it can fuse that into a convolution. The rest is
//! ours, since its own batch norm takes neither other replicas' sums nor an activation like SiLU.

use super::reduce::Columns;
use super::{Activation, Affine};
use crate::node::Type;
use crate::program::{Argument, arguments, width};
use crate::{Builder, Slot};

/// Which images a batch norm takes its mean and its variance from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistics {
    /// None: it takes the running ones.
    Running,
    /// Those of its input.
    Own,
    /// Those of all replicas, among which this one's may not count.
    #[allow(missing_docs)]
    Joint { contributes: bool },
}

/// A batch norm's parameters and settings.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct BatchNorm {
    pub weight: Slot,
    pub bias: Slot,
    /// The mean and the variance.
    pub running: [Slot; 2],
    pub statistics: Statistics,
    pub momentum: f32,
    pub epsilon: f32,
}

/// A norm that has measured its input, and can be applied.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    weight: Slot,
    bias: Slot,
    /// Each of these is `[outer, channels]`. `outer` is 1, or for a group norm the images.
    mean: Slot,
    inverse_std: Slot,
    pub(super) scale: Slot,
    pub(super) shift: Slot,
    group_len: usize,
    statistics: Statistics,
    joint_pixels: Option<Slot>,
}

impl Norm {
    fn coefficients(&self) -> [Slot; 4] {
        [self.mean, self.inverse_std, self.scale, self.shift]
    }

    fn shape(&self, input: Slot) -> [usize; 3] {
        let channels = self.weight.len;
        [
            self.mean.len / channels,
            input.len / self.mean.len,
            channels,
        ]
    }
}

impl Builder {
    fn new_norm(&mut self, [weight, bias]: [Slot; 2], outer: usize, group_len: usize) -> Norm {
        let [mean, inverse_std, scale, shift] = self.floats(outer * weight.len);
        Norm {
            weight,
            bias,
            mean,
            inverse_std,
            scale,
            shift,
            group_len,
            statistics: Statistics::Own,
            joint_pixels: None,
        }
    }

    fn moments(&mut self, input: Slot, columns: Columns, is_centred: bool) -> [Slot; 2] {
        let fields = [arguments![input], arguments![is_centred]];
        self.partial_sums("moments", columns, fields)
    }

    /// What a convolution has measured of `input`, unless a reshape has given that other channels.
    fn measured_channels(&self, input: Slot, channels: usize) -> Option<[Slot; 2]> {
        (self.measured.get(&input).copied()).filter(|it| it[0].len == channels)
    }

    /// The norm for `input`, and the running statistics afterwards. It needs no input for those.
    pub fn batch_norm(&mut self, input: Option<Slot>, layer: BatchNorm) -> (Norm, [Slot; 2]) {
        let (mut norm, channels) = (
            self.new_norm([layer.weight, layer.bias], 1, 1),
            layer.bias.len,
        );
        let pixels = input.map_or(1, |it| it.len / channels);
        let (columns, mut centre) = (Columns::new([1, pixels, channels]), None);
        let sums = match (layer.statistics, input) {
            (Statistics::Running, _) | (_, None) => None,
            (Statistics::Own, Some(input)) => {
                self.measured_channels(input, channels).or_else(|| {
                    centre = Some(input);
                    let partial = self.moments(input, columns, true);
                    Some(self.totals(columns, partial))
                })
            }
            (Statistics::Joint { contributes }, Some(input)) => {
                let (share, partial) =
                    (f32::from(contributes), self.moments(input, columns, false));
                let [joint] = self.floats(2 * channels + 1);
                let halves = [0, channels].map(|start| joint.part(start, channels));
                self.total_into(halves, partial, share);
                let count = self.fill(joint.part(2 * channels, 1), share * pixels as f32);
                self.sum_over_replicas(joint);
                norm.joint_pixels = Some(count);
                Some(halves)
            }
        };
        norm.statistics = sums.map_or(Statistics::Running, |_| layer.statistics);
        let running = sums.map(|_| self.floats::<2>(channels));
        let each = |pair: Option<[Slot; 2]>| [0, 1].map(|index| pair.map(|it| it[index]));
        let fields = arguments![
            each(sums),
            [centre, norm.joint_pixels],
            [layer.weight, layer.bias],
            layer.running,
            each(running),
            norm.coefficients(),
            [pixels as f32, layer.momentum, layer.epsilon],
        ];
        self.threads("batch_norm", channels, fields);
        (norm, running.unwrap_or(layer.running))
    }

    /// The norm for `input`, which holds so many `images`.
    pub fn group_norm(
        &mut self,
        input: Slot,
        parameters: [Slot; 2],
        [images, groups]: [usize; 2],
        epsilon: f32,
    ) -> Norm {
        let norm = self.new_norm(parameters, images, parameters[0].len / groups);
        let shape @ [_, pixels, channels] = norm.shape(input);
        let partial = self.moments(input, Columns::new(shape), true);
        let sums = self.totals(Columns::new(shape), partial);
        let sizes = [pixels, channels, norm.group_len];
        let fields = arguments![input, sums, parameters, norm.coefficients(), sizes, epsilon];
        self.threads("group_norm", norm.mean.len, fields);
        norm
    }

    /// The `activation` of the normalised `input` plus any `residual`. With a residual, the output
    /// must tell the activation's gradient.
    pub fn normalize(
        &mut self,
        input: Slot,
        norm: Norm,
        residual: Option<Slot>,
        activation: Activation,
    ) -> Slot {
        let [outer, rows, channels] = norm.shape(input);
        let affine = Affine {
            shape: vec![outer, rows, channels],
            small: vec![outer, 1, channels],
            factor: Some(norm.scale),
            term: Some(norm.shift),
            residual,
        };
        let output = self.apply(input.dtype, input, &affine, activation);
        self.as_normalized(output, input, norm, residual, activation)
    }

    /// Gives `output` the backward pass of [`normalize`](Self::normalize). Without a residual that
    /// never reads it, so it need not be written.
    pub(super) fn as_normalized(
        &mut self,
        output: Slot,
        input: Slot,
        norm: Norm,
        residual: Option<Slot>,
        activation: Activation,
    ) -> Slot {
        let operands = [Some(input), Some(norm.weight), Some(norm.bias), residual];
        self.with_backward_of_terms(output, operands, move |builder, (grad, second)| {
            let shape @ [_, rows, channels] = norm.shape(input);
            let known = residual
                .filter(|_| activation != Activation::Identity)
                .and(Some(output));
            let of_norm = arguments![input, norm.coefficients()];
            let mut upstream = arguments![grad, second, known, activation];
            // The residual needs the gradient before the activation, and two terms are read once.
            let kept = residual.or(second).map(|_| builder.like(output));
            let fields = [arguments![of_norm, upstream, kept], Vec::new()];
            let partial = builder.partial_sums("norm_sums", Columns::new(shape), fields);
            let [sums, products] = builder.totals(Columns::new(shape), partial);
            if let Some(kept) = kept {
                upstream = arguments![[Some(kept), None, None], Activation::Identity];
                builder.add_grad_with(residual, |_| kept);
            }
            builder.add_grad_with(norm.bias, |it| it.channel_sums(sums, channels));
            builder.add_grad_with(norm.weight, |it| {
                let terms = it.times(products, norm.inverse_std);
                it.channel_sums(terms, channels)
            });
            builder.add_grad_with(input, |it| {
                let (slopes, of_input) = (it.slopes(norm, [sums, products], rows), it.like(input));
                let fields = arguments![
                    of_norm,
                    upstream,
                    slopes,
                    of_input,
                    rows * channels,
                    channels
                ];
                it.vectors("norm_grad", [input.len, width(channels)], fields);
                of_input
            });
        })
    }

    /// The fields for the part of the input's gradient that comes through the statistics.
    fn slopes(&mut self, norm: Norm, mut sums: [Slot; 2], rows: usize) -> Vec<Argument> {
        let (len, mut share) = (norm.mean.len, 1.0);
        match norm.statistics {
            Statistics::Running => return arguments![[None::<Slot>; 2]],
            Statistics::Own => {}
            Statistics::Joint { contributes } => {
                let joint = self.slot(Type::F32, 2 * len);
                sums = self.total_into([0, len].map(|start| joint.part(start, len)), sums, 1.0);
                self.sum_over_replicas(joint);
                share = contributes.into();
            }
        }
        let slopes = self.floats::<2>(len);
        let fields = arguments![
            sums,
            [norm.weight, norm.inverse_std],
            norm.joint_pixels,
            slopes,
            [norm.weight.len, norm.group_len],
            [(rows * norm.group_len) as f32, share],
        ];
        self.threads("norm_slopes", len, fields);
        arguments![slopes]
    }
}

//! A convolution, its norm, a residual and an activation, in as few passes as there can be.

use burn::tensor::Tensor;

use super::{BatchNorm2d, Conv2d};
use crate::ops::conv::{Convolution, Measured};
use crate::ops::{self, Activation, Pending, widened};

/// Starts `norm(conv(input))`, where `input` is a `Tensor<4>`.
///
/// While training, the convolution measures the statistics, and the norm, the residual and the
/// activation are one pass. Where no gradient is needed and the norm's statistics are fixed, they
/// are all folded into the convolution.
///
/// ```
/// # use burn::tensor::{Device, Tensor};
/// # use flashover_nn::layers::{BatchNorm2d, Conv2d, conv_norm};
/// # use flashover_nn::ops::Activation::Relu;
/// # let device = Device::flex();
/// # let [conv1, conv2] = [(); 2].map(|()| Conv2d::new(4, 4).init(&device));
/// # let [bn1, bn2] = [(); 2].map(|()| BatchNorm2d::new(4).init(&device));
/// # let x = Tensor::ones([2, 3, 3, 4], &device);
/// let (x, shortcut) = conv_norm(x, &conv1, &bn1).activate_with_shortcut(Relu);
/// let x = conv_norm(x, &conv2, &bn2).plus(shortcut).activate(Relu);
/// # assert_eq!(x.dims(), [2, 3, 3, 4]);
/// ```
pub fn conv_norm<'a>(
    input: impl Into<Pending>,
    conv: &Conv2d,
    norm: &'a BatchNorm2d,
) -> ConvNorm<'a> {
    ConvNorm {
        convolution: conv.on(input.into().narrowed()),
        norm,
        residual: None,
    }
}

/// What [`conv_norm`] starts. Nothing is computed until an activation is chosen.
#[must_use]
pub struct ConvNorm<'a> {
    convolution: Convolution,
    norm: &'a BatchNorm2d,
    residual: Option<Tensor<4>>,
}

impl ConvNorm<'_> {
    /// Adds `residual` after the norm.
    pub fn plus(mut self, residual: Tensor<4>) -> Self {
        self.residual = Some(match self.residual {
            Some(earlier) => widened(earlier) + widened(residual),
            None => residual,
        });
        self
    }

    /// The result, after `activation`.
    pub fn activate(self, activation: Activation) -> Tensor<4> {
        self.defer(activation).into_tensor()
    }

    /// [`activate`](Self::activate), and the input again for the shortcut of a residual block.
    ///
    /// That is faster than a clone of the input, because the gradients of the two paths are added
    /// inside the convolution. A loss that depends on the shortcut must depend on the result too, or
    /// its backward pass panics.
    pub fn activate_with_shortcut(self, activation: Activation) -> (Tensor<4>, Tensor<4>) {
        let (output, shortcut) = self.defer_with_shortcut(activation);
        (output.into_tensor(), widened(shortcut))
    }

    /// [`activate`](Self::activate), leaving to the next layer what that can do for less.
    #[doc(hidden)]
    pub fn defer(mut self, activation: Activation) -> Pending {
        if self.can_fold() {
            let shape = self.convolution.geometry.output();
            self.norm.expect(shape, self.residual.as_ref());
            let norm = self.norm.fixed(self.convolution.bias.take(), activation);
            return self.convolution.fold(&norm, self.residual).into();
        }
        if self.widens(activation) {
            return self.widen(activation, false).0.into();
        }
        let measured = self.measure();
        let output = self.convolution.run().into();
        (self.norm).fused(output, measured.get(), self.residual, activation)
    }

    /// Likewise for [`activate_with_shortcut`](Self::activate_with_shortcut).
    #[doc(hidden)]
    pub fn defer_with_shortcut(mut self, activation: Activation) -> (Pending, Tensor<4>) {
        if self.can_fold() {
            self.convolution.input = self.convolution.input.written();
            let input = self.convolution.input.tensor.clone();
            return (self.defer(activation), input);
        }
        if self.widens(activation) {
            let (output, shortcut) = self.widen(activation, true);
            return (output.into(), shortcut.expect("it was asked for"));
        }
        let measured = self.measure();
        let (output, shortcut) = self.convolution.fork();
        let output = (self.norm).fused(output.into(), measured.get(), self.residual, activation);
        (output, shortcut)
    }

    /// Whether the norm can be folded in although it uses the batch's statistics.
    fn widens(&self, activation: Activation) -> bool {
        let measures = self.norm.measures(self.convolution.geometry.output());
        measures && activation.is_known_by_output() && self.convolution.widens()
    }

    fn widen(self, activation: Activation, forks: bool) -> (Tensor<4>, Option<Tensor<4>>) {
        let shape = self.convolution.geometry.output();
        self.norm.expect(shape, self.residual.as_ref());
        let begin = |moments: &_| self.norm.of_batch(shape, moments, activation);
        self.convolution.widen(begin, self.residual, forks)
    }

    /// Asks the convolution for the statistics, if the norm needs them.
    fn measure(&mut self) -> Measured {
        let measured = Measured::default();
        if self.norm.measures(self.convolution.geometry.output()) {
            self.convolution.measured = Some(measured.clone());
        }
        measured
    }

    fn can_fold(&self) -> bool {
        let residual_is_tracked = self.residual.as_ref().is_some_and(Tensor::is_tracked);
        let is_tracked = self.convolution.is_tracked() || residual_is_tracked;
        self.norm.is_fixed() && !is_tracked && ops::is_on_cpu(&self.convolution.weight)
    }
}

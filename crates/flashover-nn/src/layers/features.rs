//! DenseNet's growing concatenation.

use burn::tensor::Tensor;
use flashover_kernels::Moments;

use super::BatchNorm2d;
use crate::ops::narrow::{is_narrow, narrowed, widened};
use crate::ops::stack::Stack;
use crate::ops::{self, Activation, Pending};

/// Images that gain channels again and again, while layers read all those so far.
///
/// On the CPU they lie in one buffer, so that nothing is copied twice and each channel's
/// statistics are measured once.
///
/// ```
/// # use burn::tensor::{Device, Tensor};
/// # use flashover_nn::layers::{BatchNorm2d, Conv2d, Features};
/// # use flashover_nn::ops::Activation::Relu;
/// # let device = Device::flex();
/// # let layers = [4, 6].map(|ins| (BatchNorm2d::new(ins).init(&device), Conv2d::new(ins, 2).init(&device)));
/// let mut features = Features::new(Tensor::ones([2, 3, 3, 4], &device), 8);
/// for (norm, conv) in &layers {
///     let new = conv.forward_pending(features.normalized(norm, Relu));
///     features.push(new);
/// }
/// assert_eq!(features.into_tensor().dims(), [2, 3, 3, 8]);
/// ```
#[derive(Debug)]
pub struct Features {
    /// The stack's token, or without a stack the images.
    tensor: Tensor<4>,
    stack: Option<Stack>,
    shape: [usize; 4],
    most_channels: usize,
    /// Of as many channels as have been measured.
    moments: Moments,
}

impl Features {
    /// Starts with `first`, and has room for so many `channels` in all.
    pub fn new(first: Tensor<4>, channels: usize) -> Self {
        let shape @ [images, height, width, given] = first.dims();
        assert!(
            given <= channels,
            "{shape:?} has more than {channels} channels"
        );
        let (first, whole) = (narrowed(first), [images, height, width, channels]);
        let stack = ops::is_on_cpu(&first).then(|| Stack::new(whole, is_narrow(&first)));
        Self {
            tensor: match &stack {
                Some(stack) => stack.push(first, 0, None),
                None => first,
            },
            stack,
            shape,
            most_channels: channels,
            moments: Moments::default(),
        }
    }

    /// Appends the channels of `part`.
    pub fn push(&mut self, part: Tensor<4>) {
        let (given, shape, most) = (part.dims(), self.shape, self.most_channels);
        let fits = given[..3] == shape[..3] && shape[3] + given[3] <= most;
        assert!(
            fits,
            "{given:?} cannot join {shape:?} within {most} channels"
        );
        self.shape[3] += given[3];
        let Some(stack) = &self.stack else {
            self.tensor = ops::concat_channels(vec![self.tensor.clone(), part]);
            return;
        };
        // The next norm is likely to be like the last, and the part is faster to read on its own.
        if self.moments.mean.len() == shape[3] {
            extend(&mut self.moments, ops::norm::moments(&part));
        }
        self.tensor = stack.push(part, shape[3], Some(self.tensor.clone()));
    }

    /// The channels so far, after `norm` and `activation`.
    pub fn normalized(&mut self, norm: &BatchNorm2d, activation: Activation) -> Pending {
        let Some(stack) = &self.stack else {
            return norm.defer(self.tensor.clone(), activation);
        };
        let unmeasured = self.moments.mean.len()..self.shape[3];
        if norm.measures(self.shape) && !unmeasured.is_empty() {
            extend(&mut self.moments, stack.moments(unmeasured));
        }
        let input = Pending {
            tensor: self.tensor.clone(),
            shape: self.shape,
            norm: None,
            stack: Some(stack.clone()),
        };
        norm.fused(input, Some(&self.moments), None, activation)
    }

    /// The channels so far.
    pub fn into_tensor(self) -> Tensor<4> {
        match self.stack {
            Some(stack) => widened(stack.read(self.tensor, self.shape[3])),
            None => self.tensor,
        }
    }
}

fn extend(moments: &mut Moments, more: Moments) {
    moments.mean.extend(more.mean);
    moments.variance.extend(more.variance);
}

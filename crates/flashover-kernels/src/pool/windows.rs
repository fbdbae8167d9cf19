//! Which inputs each output of a pool covers, along one axis.

use std::iter::StepBy;
use std::ops::Range;

/// The inputs under one output.
#[derive(Clone, Debug)]
pub(super) struct Window {
    pub inputs: StepBy<Range<usize>>,
    /// What an average divides by.
    pub divisor: usize,
}

/// A window that slides along one axis, with PyTorch's options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sliding {
    /// Taps in the window.
    pub kernel: usize,
    /// Inputs from one window to the next.
    pub stride: usize,
    /// Padding on both sides, at most half the kernel.
    pub padding: usize,
    /// Inputs from one tap to the next.
    pub dilation: usize,
    /// Keep a last window that hangs over the end.
    pub ceil_mode: bool,
    /// Let padding count towards an average's divisor.
    pub count_padding: bool,
}

impl Sliding {
    pub(super) fn windows(self, len: usize) -> Vec<Window> {
        let Self {
            stride,
            padding,
            dilation,
            ..
        } = self;
        let (reach, padded) = (dilation * (self.kernel - 1) + 1, len + 2 * padding);
        let overhang = if self.ceil_mode { stride - 1 } else { 0 };
        // Positions count from the start of the padding. No window starts beyond the input.
        let starts = (0..len + padding).step_by(stride);
        let starts = starts.take_while(|start| start + reach <= padded + overhang);
        let window = |start: usize| {
            let first = start + padding.saturating_sub(start).next_multiple_of(dilation) - padding;
            let inputs = (first..len.min(start + reach - padding)).step_by(dilation);
            let divisor = match self.count_padding {
                true => self.kernel.min((padded - start).div_ceil(dilation)),
                false => inputs.len(),
            };
            Window { inputs, divisor }
        };
        starts.map(window).collect()
    }
}

/// `count` windows that cover `len` inputs as evenly as they can.
pub(super) fn adaptive(len: usize, count: usize) -> Vec<Window> {
    let window = |index: usize| {
        let inputs = index * len / count..((index + 1) * len).div_ceil(count);
        Window {
            divisor: inputs.len(),
            inputs: inputs.step_by(1),
        }
    };
    (0..count).map(window).collect()
}

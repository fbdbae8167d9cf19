//! The output and the input's gradient as one kind of work: patches, times the weights of some taps.

use std::ops::Range;

use super::patches::Axis;
use super::{Conv, Patches};

/// Along one axis, the pixels `first + i * step` of `len`.
#[derive(Clone, Copy)]
pub(super) struct Lattice {
    pub len: usize,
    pub first: usize,
    pub step: usize,
}

/// Pixels that are all made by the same taps.
pub(super) struct Class {
    pub patches: Patches,
    /// For each tap of a patch, its index in the kernel.
    pub taps: Vec<usize>,
    pub at: [Lattice; 2],
}

impl Class {
    /// Whether it makes every pixel.
    pub(super) fn is_dense(&self) -> bool {
        self.at.iter().all(|lattice| lattice.step == 1)
    }

    /// Where the pixels that a block of patches makes lie in a tensor of so many channels.
    pub(super) fn places(&self, rows: Range<usize>, channels: usize) -> Vec<usize> {
        if self.is_dense() {
            return rows.map(|row| row * channels).collect();
        }
        let [down, across] = self.at;
        self.patches
            .offsets(rows, across.step * channels, |image, y| {
                ((image * down.len + down.first + y * down.step) * across.len + across.first)
                    * channels
            })
    }

    pub(super) fn of_output(conv: &Conv) -> Self {
        let whole = |len| Lattice {
            len,
            first: 0,
            step: 1,
        };
        Self {
            patches: Patches::of_input(conv),
            taps: (0..conv.kernel[0] * conv.kernel[1]).collect(),
            at: [whole(conv.output()[1]), whole(conv.output()[2])],
        }
    }

    /// Input pixels with the same remainder by the stride are reached by the same taps. Each such
    /// class is a convolution of its own, so no zero is ever multiplied. If the gradient
    /// `is_added` to another, a class without taps has nothing to do.
    pub(super) fn of_input_grad(conv: &Conv, is_added: bool) -> impl Iterator<Item = Self> {
        let classes = (0..conv.stride[0] * conv.stride[1]).map(move |class| {
            let (rows, down, row_taps) = axis_class(conv, 0, class / conv.stride[1]);
            let (columns, across, column_taps) = axis_class(conv, 1, class % conv.stride[1]);
            let row_of_taps = |y| column_taps.iter().map(move |x| y * conv.kernel[1] + x);
            Self {
                patches: Patches {
                    images: conv.input[0],
                    axes: [down, across],
                    channels: conv.out_channels,
                    groups: conv.groups,
                },
                taps: row_taps.into_iter().flat_map(row_of_taps).collect(),
                at: [rows, columns],
            }
        });
        classes
            .filter(move |class| class.patches.rows() > 0 && !(is_added && class.taps.is_empty()))
    }
}

/// The inputs with this remainder, the outputs that they feed, and the taps between them.
fn axis_class(conv: &Conv, axis: usize, remainder: usize) -> (Lattice, Axis, Vec<usize>) {
    let (len, step) = (conv.input[axis + 1], conv.stride[axis]);
    let (taps, offsets) = (0..conv.kernel[axis])
        .rev()
        .filter_map(|tap| {
            let reach = (tap * conv.dilation[axis]) as isize;
            let distance = (remainder + conv.padding[axis]) as isize - reach;
            (distance % step as isize == 0).then_some((tap, distance / step as isize))
        })
        .unzip();
    let lattice = Lattice {
        len,
        first: remainder,
        step,
    };
    let outputs = Axis {
        source_len: conv.output()[axis + 1],
        patches: len.saturating_sub(remainder).div_ceil(step),
        step: 1,
        offsets,
    };
    (lattice, outputs, taps)
}

//! The patches under a kernel, seen as the rows of a matrix.
//!
//! The matrix is never written out. The lines of pixels under a block of patches are copied once,
//! with their padding, and a product finds each value at a patch's offset plus a tap's.

use std::ops::Range;

use super::{Conv, Source};
use crate::Isa;
use crate::gemm::TILE_ROWS;
use crate::lookahead::Span;
use crate::memory::{Scratch, spread};
use crate::simd::LINE;

/// Along one axis, patch `i` reads the source at `i * step + offset` for each offset.
#[derive(Clone, Debug)]
pub(super) struct Axis {
    pub source_len: usize,
    pub patches: usize,
    pub step: usize,
    /// Ascending.
    pub offsets: Vec<isize>,
}

impl Axis {
    fn is_identity(&self) -> bool {
        self.offsets == [0] && self.step == 1 && self.patches == self.source_len
    }

    /// How far apart the pixels of a band lie in the source, and the patches in a band. A single
    /// tap leaves out the pixels that it steps over.
    fn steps(&self) -> [usize; 2] {
        if self.offsets.len() > 1 {
            [1, self.step]
        } else {
            [self.step, 1]
        }
    }

    fn lowest(&self) -> isize {
        self.offsets.first().copied().unwrap_or(0)
    }

    /// Pixels under one patch.
    fn reach(&self) -> usize {
        self.offsets
            .last()
            .map_or(1, |last| last.abs_diff(self.lowest()) + 1)
    }

    /// Pixels of a band under all the patches.
    fn padded_len(&self) -> usize {
        self.patches.saturating_sub(1) * self.steps()[1] + self.reach()
    }

    /// The pixel of the source that a band has at `index`. In the padding it is out of range.
    fn source(&self, index: usize) -> usize {
        (index * self.steps()[0]).wrapping_add_signed(self.lowest())
    }

    /// The pixels of a band that are not padding.
    fn inside(&self) -> Range<usize> {
        let index = |pixel: usize| {
            let distance = (pixel as isize - self.lowest()).max(0).unsigned_abs();
            distance.div_ceil(self.steps()[0]).min(self.padded_len())
        };
        index(0)..index(self.source_len)
    }
}

/// A matrix with a row for each patch, and a column for each tap and channel of one group.
#[derive(Clone)]
pub(super) struct Patches {
    pub images: usize,
    pub axes: [Axis; 2],
    pub channels: usize,
    pub groups: usize,
}

impl Patches {
    /// The patches of a convolution's input, one for each output pixel.
    pub(super) fn of_input(conv: &Conv) -> Self {
        let axes = [0, 1].map(|axis| Axis {
            source_len: conv.input[axis + 1],
            patches: conv.output()[axis + 1],
            step: conv.stride[axis],
            offsets: (0..conv.kernel[axis])
                .map(|tap| (tap * conv.dilation[axis]) as isize - conv.padding[axis] as isize)
                .collect(),
        });
        Self {
            images: conv.input[0],
            axes,
            channels: conv.input[3],
            groups: conv.groups,
        }
    }

    pub(super) fn rows(&self) -> usize {
        self.images * self.axes[0].patches * self.axes[1].patches
    }

    pub(super) fn taps(&self) -> usize {
        self.axes[0].offsets.len() * self.axes[1].offsets.len()
    }

    /// Whether the source is this matrix already.
    pub(super) fn is_source(&self) -> bool {
        self.axes.iter().all(Axis::is_identity)
    }

    /// A block of rows starts at a multiple of this.
    pub(super) fn unit(&self) -> usize {
        if self.is_source() {
            TILE_ROWS
        } else {
            self.axes[1].patches.max(1)
        }
    }

    /// Pixels that a band holds for each patch, leaving its edges aside.
    pub(super) fn pixels_a_row(&self) -> usize {
        self.axes[0].steps()[1] * self.axes[1].steps()[1]
    }

    /// For a block of rows, `line(image, y) + x * step` of each.
    pub(super) fn offsets(
        &self,
        rows: Range<usize>,
        step: usize,
        line: impl Fn(usize, usize) -> usize,
    ) -> Vec<usize> {
        let [height, width] = [self.axes[0].patches, self.axes[1].patches];
        let mut offsets = Vec::with_capacity(rows.len());
        for index in rows.start / width..rows.end.div_ceil(width) {
            let start = line(index / height, index % height);
            let across =
                rows.start.saturating_sub(index * width)..width.min(rows.end - index * width);
            offsets.extend(across.map(|x| start + x * step));
        }
        offsets
    }

    /// The padded lines under a block of rows, counted through all the images.
    fn lines(&self, rows: &Range<usize>) -> Range<usize> {
        let [down, across] = &self.axes;
        let top = |row: usize| {
            let line = row / across.patches;
            line / down.patches * down.padded_len() + line % down.patches * down.steps()[1]
        };
        top(rows.start)..top(rows.end - 1) + down.reach()
    }

    /// Adds where the source has these `channels` of the pixels under a block of rows.
    pub(super) fn add_spans(
        &self,
        source: &Source,
        [rows, channels]: [Range<usize>; 2],
        spans: &mut Vec<Span>,
    ) {
        if rows.is_empty() || self.taps() == 0 {
            return;
        }
        if self.is_source() {
            return spans.extend(source.spans((rows, 1), &channels));
        }
        let ([down, across], lines) = (&self.axes, self.lines(&rows));
        let start = |line: usize| {
            let y = down
                .source(line % down.padded_len())
                .cast_signed()
                .max(0)
                .unsigned_abs();
            (line / down.padded_len() * down.source_len + y.min(down.source_len))
                * across.source_len
        };
        if [down, across].map(|axis| axis.steps()[0]) == [1; 2] {
            return spans
                .extend(source.spans((start(lines.start)..start(lines.end), 1), &channels));
        }
        for first in lines.map(start) {
            spans.extend(source.spans(
                (first..first + across.source_len, across.steps()[0]),
                &channels,
            ));
        }
    }

    /// Copies some `channels` of the pixels under a block of rows, `pitch` floats apart.
    pub(super) fn band(
        &self,
        isa: Isa,
        source: &Source,
        [rows, channels]: [Range<usize>; 2],
        pitch: usize,
    ) -> Band {
        if self.is_source() || self.taps() == 0 {
            let mut values = Scratch::new(rows.len() * pitch * self.taps());
            if self.taps() > 0 {
                source.read(isa, (rows.clone(), 1), channels, (&mut values, pitch));
            }
            let origins = (0..rows.len()).map(|row| row * pitch).collect();
            return Band {
                values,
                origins,
                taps: vec![0; self.taps()],
            };
        }
        let ([down, across], lines) = (&self.axes, self.lines(&rows));
        let (line_len, inside) = (across.padded_len() * pitch, across.inside());
        let ([skip, step], height) = (across.steps(), down.padded_len());
        let mut values = Scratch::new(lines.len() * line_len);
        for (line, to) in lines.clone().zip(values.chunks_exact_mut(line_len)) {
            let y = down.source(line % height);
            if y >= down.source_len || inside.is_empty() {
                to.fill(0.0);
                continue;
            }
            let first = (line / height * down.source_len + y) * across.source_len
                + across.source(inside.start);
            to[..inside.start * pitch].fill(0.0);
            to[inside.end * pitch..].fill(0.0);
            let target = (&mut to[inside.start * pitch..], pitch);
            source.read(
                isa,
                (first..first + inside.len() * skip, skip),
                channels.clone(),
                target,
            );
        }
        let top = |image: usize, y: usize| {
            (image * height + y * down.steps()[1] - lines.start) * line_len
        };
        let row_of_taps = |y: &isize| {
            let start = y.abs_diff(down.lowest()) * line_len;
            across
                .offsets
                .iter()
                .map(move |x| start + x.abs_diff(across.lowest()) * pitch)
        };
        Band {
            values,
            origins: self.offsets(rows, step * pitch, top),
            taps: down.offsets.iter().flat_map(row_of_taps).collect(),
        }
    }
}

/// The pitch of a band of so many channels.
pub(super) fn pitch(channels: usize) -> usize {
    match channels {
        ..LINE => channels,
        LINE..=48 => channels.next_multiple_of(LINE),
        _ => spread(channels),
    }
}

/// The pixels under a block of patches.
pub(super) struct Band {
    pub values: Scratch,
    /// Where each patch starts.
    pub origins: Vec<usize>,
    /// How far into a patch each tap lies.
    pub taps: Vec<usize>,
}

impl Band {
    /// How far into a patch each of the matrix's columns lies.
    pub(super) fn columns(&self, channels: usize) -> Vec<usize> {
        let mut columns = Vec::with_capacity(self.taps.len() * channels);
        for &tap in &self.taps {
            columns.extend(tap..tap + channels);
        }
        columns
    }
}

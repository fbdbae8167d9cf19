//! Fetching the next block of a kernel's data while the current one is multiplied.
//!
//! A core's arithmetic and its memory traffic overlap only if the requests are spread through the
//! inner loop: many at once hold up the product's own loads. The hardware prefetcher cannot do it,
//! as it does not know the next block.

use std::ops::Range;

use crate::simd::LINE;

const LINE_BYTES: usize = LINE * size_of::<f32>();

/// Memory that is about to be used, as runs of evenly spaced cache lines. It is only ever
/// prefetched, so it need not be valid.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    start: usize,
    /// The lines in a run, and the runs.
    counts: [usize; 2],
    /// Bytes from line to line, and from run to run.
    steps: [usize; 2],
}

impl Span {
    pub(crate) fn new<T>(base: *const T, values: Range<usize>) -> Self {
        Self::block(base, 0, [0..1, values])
    }

    /// Some rows and columns of a matrix whose rows lie `stride` values apart.
    pub(crate) fn block<T>(
        base: *const T,
        stride: usize,
        [rows, columns]: [Range<usize>; 2],
    ) -> Self {
        let start = base
            .wrapping_add(rows.start * stride + columns.start)
            .addr();
        // Memory serves a sequence faster, even with some waste.
        let (len, rows) = match rows.len() > 1 && 2 * columns.len() > stride {
            true => (rows.len() * stride, 1),
            false => (columns.len(), rows.len()),
        };
        let (lines, stride) = (
            (len * size_of::<T>()).div_ceil(LINE_BYTES),
            stride * size_of::<T>(),
        );
        // A tile stays within one run, so the runs go the longer way.
        let (counts, steps) = match lines >= rows {
            true => ([lines, rows], [LINE_BYTES, stride]),
            false => ([rows, lines], [stride, LINE_BYTES]),
        };
        Self {
            start,
            counts,
            steps,
        }
    }

    /// One of `parts` equal parts.
    pub(crate) fn part(mut self, index: usize, parts: usize) -> Self {
        let axis = usize::from(self.counts[1] > 1);
        let [first, end] = [index, index + 1].map(|index| self.counts[axis] * index / parts);
        self.start += first * self.steps[axis];
        self.counts[axis] = end - first;
        self
    }
}

/// The addresses that one tile's inner loop asks for, the last of them over and over.
#[derive(Clone, Copy)]
pub(crate) struct Requests {
    next: usize,
    step: usize,
    last: usize,
}

impl Requests {
    #[inline(always)]
    pub(crate) fn take(&mut self) -> usize {
        let address = self.next;
        self.next = self.last.min(address + self.step);
        address
    }
}

/// Deals the upcoming spans out to a product's register tiles.
pub(crate) struct Lookahead<'a> {
    spans: &'a [Span],
    /// What is left of the current span, and how far into its first run the tiles have come.
    span: Span,
    done: usize,
    /// Lines for each tile.
    quota: usize,
    /// The step that spreads so many adjacent lines over a tile's requests.
    slow_step: usize,
}

impl<'a> Lookahead<'a> {
    pub(crate) fn new(spans: &'a [Span], tiles: usize, requests_a_tile: usize) -> Self {
        let lines: usize = spans
            .iter()
            .map(|span| span.counts[0] * span.counts[1])
            .sum();
        let runs: usize = spans.iter().map(|span| span.counts[1]).sum();
        // Each change of run can cost a tile.
        let tiles = (tiles + 1).saturating_sub(runs).max(1);
        let quota = lines.div_ceil(tiles).min(requests_a_tile).max(1);
        Self {
            spans,
            span: Span::default(),
            done: 0,
            quota,
            slow_step: (quota * LINE_BYTES).div_ceil(requests_a_tile.max(1)),
        }
    }

    /// With nothing left, a tile asks for `idle`.
    #[inline(always)]
    pub(crate) fn next_tile(&mut self, idle: *const f32) -> Requests {
        while self.span.counts.contains(&0) {
            let Some(span) = self.spans.split_off_first() else {
                return Requests {
                    next: idle.addr(),
                    step: 0,
                    last: idle.addr(),
                };
            };
            self.span = *span;
        }
        let Span {
            start,
            counts: [lines, _],
            steps: [step, gap],
        } = self.span;
        let (first, end) = (self.done, lines.min(self.done + self.quota));
        self.done = end;
        if end == lines {
            (self.done, self.span.start) = (0, start + gap);
            self.span.counts[1] -= 1;
        }
        Requests {
            next: start + first * step,
            step: if step == LINE_BYTES {
                self.slow_step
            } else {
                step
            },
            last: start + (end - 1) * step,
        }
    }
}

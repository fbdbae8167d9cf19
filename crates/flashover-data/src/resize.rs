//! Antialiased resizing with Pillow's arithmetic, so that every byte is the one Pillow gives.
//!
//! That fixes the weights (22 fractional bits), the order of the two passes and the rounding to
//! bytes in between.

use std::cell::RefCell;
use std::ops::Range;

use crate::Image;
use crate::choice::choice;
use crate::simd::vectorized;

choice! {
    /// The filter that resizes an image. Both are antialiased.
    #[derive(Default)]
    Interpolation {
        /// A triangle filter.
        #[default]
        Bilinear = "bilinear",
        /// A Catmull-Rom filter.
        Bicubic = "bicubic",
    }
}

impl Interpolation {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let x = distance.abs();
        match self {
            Self::Bilinear if x < 1.0 => 1.0 - x,
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic if x < 2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            _ => 0.0,
        }
    }
}

const FRACTION_BITS: u32 = 22;
/// Rows that are resized side by side.
const BAND: usize = 16;
/// Bytes that are summed side by side.
const LINE: usize = 4 * BAND;
/// Pixels that are moved together.
const GROUP: usize = 4;

/// How each output pixel along one axis is made from input pixels.
pub(crate) struct Filter {
    /// For each output pixel, its first input pixel and its part of `weights`.
    taps: Vec<(usize, Range<usize>)>,
    weights: Vec<i32>,
    /// The pixels that the whole axis loses.
    shrinkage: isize,
}

impl Filter {
    /// Resizes `from` pixels to `to`, of which only `window` is wanted.
    pub fn new(from: usize, to: usize, window: Range<usize>, kind: Interpolation) -> Self {
        let scale = from as f64 / to as f64;
        let stretch = scale.max(1.0);
        // At the same size, every other weight is zero.
        let radius = if from == to {
            0.5
        } else {
            kind.radius() * stretch
        };
        let step = 1.0 / stretch;
        let mut taps = Vec::with_capacity(window.len());
        let mut weights = Vec::with_capacity(window.len() * (2 * radius as usize + 2));
        let mut exact = Vec::new();
        for output in window {
            let centre = (output as f64 + 0.5) * scale;
            let first = (centre - radius + 0.5) as usize;
            let end = from.min((centre + radius + 0.5) as usize);
            exact.clear();
            exact.extend((first..end).map(|x| kind.weight((x as f64 - centre + 0.5) * step)));
            let sum: f64 = exact.iter().sum();
            taps.push((first, weights.len()..weights.len() + exact.len()));
            weights.extend(exact.iter().map(|weight| {
                let scaled = weight / sum * f64::from(1 << FRACTION_BITS);
                (scaled + 0.5f64.copysign(scaled)) as i32
            }));
        }
        Self {
            taps,
            weights,
            shrinkage: from as isize - to as isize,
        }
    }

    /// The input pixels that it reads.
    pub fn span(&self) -> Range<usize> {
        let (last, weights) = &self.taps[self.taps.len() - 1];
        self.taps[0].0..last + weights.len()
    }

    /// Each output pixel's first input, counted from the start of the span, and its weights.
    #[inline(always)]
    fn outputs(&self) -> impl Iterator<Item = (usize, &[i32])> {
        let origin = self.taps[0].0;
        let taps = self.taps.iter();
        taps.map(move |(first, part)| (first - origin, &self.weights[part.clone()]))
    }
}

#[derive(Default)]
struct Scratch {
    columns: Vec<[u8; LINE]>,
    /// The image once its rows are resized, each padded to whole lines.
    rows: Vec<[u8; LINE]>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// Resizes `image`, which holds exactly the two filters' spans.
pub(crate) fn resize(image: Image, across: &Filter, down: &Filter) -> Image {
    // Pillow has gone down the columns first in this case since version 13.
    if down.shrinkage > 0.max(2 * across.shrinkage) && across.shrinkage != 0 {
        let keep = |len| Filter::new(len, len, 0..len, Interpolation::default());
        let width = image.width();
        let image = resize(image, &keep(width), down);
        return resize(image, across, &keep(down.taps.len()));
    }
    if across.shrinkage == 0 && down.shrinkage == 0 {
        return image;
    }
    let mut resized = Image::black([across.taps.len(), down.taps.len()]);
    let lines = (3 * resized.width().next_multiple_of(GROUP)).div_ceil(LINE);
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.columns.resize(image.width(), [0; LINE]);
        let len = image.height().next_multiple_of(BAND) * lines;
        scratch.rows.resize(len.max(scratch.rows.len()), [0; LINE]);
        vectorized(
            #[inline(always)]
            || {
                resize_rows(&image, across, scratch, lines);
                resize_columns(&scratch.rows, lines, down, &mut resized);
            },
        );
    });
    resized
}

/// Turns each band of rows on its side, where resizing it is the same sum as resizing columns.
#[inline(always)]
fn resize_rows(image: &Image, filter: &Filter, scratch: &mut Scratch, lines: usize) {
    let Scratch { columns, rows } = scratch;
    let row_len = 3 * image.width();
    let bands = image.pixels().chunks(BAND * row_len);
    for (band, output) in bands.zip(rows.chunks_exact_mut(BAND * lines)) {
        let output = output.as_flattened_mut();
        if filter.shrinkage == 0 {
            for (to, from) in output
                .chunks_exact_mut(lines * LINE)
                .zip(band.chunks_exact(row_len))
            {
                to[..row_len].copy_from_slice(from);
            }
            continue;
        }
        for (lane, row) in band.chunks_exact(row_len).enumerate() {
            scatter(row, columns, lane % BAND);
        }
        let mut outputs = filter.outputs();
        let mut group = [[0; LINE]; GROUP];
        for x in (0..filter.taps.len()).step_by(GROUP) {
            for (column, (first, weights)) in group.iter_mut().zip(&mut outputs) {
                *column = weighted_sum(&columns[first..], 1, weights);
            }
            for (lane, bytes) in gather(&group).iter().enumerate() {
                output[lane * lines * LINE + 3 * x..][..3 * GROUP]
                    .copy_from_slice(&bytes[..3 * GROUP]);
            }
        }
    }
}

/// Puts each pixel of `row` into its column, as four bytes of which the last means nothing.
#[inline(always)]
fn scatter(row: &[u8], columns: &mut [[u8; LINE]], lane: usize) {
    let mut done = 0;
    let windows = row.windows(3 * GROUP + 1).step_by(3 * GROUP);
    for (group, bytes) in columns.as_chunks_mut::<GROUP>().0.iter_mut().zip(windows) {
        for (x, column) in group.iter_mut().enumerate() {
            column[4 * lane..][..4].copy_from_slice(&bytes[3 * x..][..4]);
        }
        done += GROUP;
    }
    for (column, pixel) in columns[done..]
        .iter_mut()
        .zip(row[3 * done..].as_chunks::<3>().0)
    {
        column[4 * lane..][..3].copy_from_slice(pixel);
    }
}

/// Each lane's pixels side by side, in the first 12 bytes.
#[inline(always)]
fn gather(group: &[[u8; LINE]; GROUP]) -> [[u8; 16]; BAND] {
    let mut words = [[0; 4]; BAND];
    for (lane, words) in words.iter_mut().enumerate() {
        let pixel = |x: usize| u32::from_le_bytes(group[x].as_chunks().0[lane]) & 0xff_ffff;
        let [a, b, c, d] = [pixel(0), pixel(1), pixel(2), pixel(3)];
        *words = [
            (a | b << 24).to_le(),
            (b >> 8 | c << 16).to_le(),
            (c >> 16 | d << 8).to_le(),
            0,
        ];
    }
    pulp::cast(words)
}

#[inline(always)]
fn resize_columns(rows: &[[u8; LINE]], lines: usize, filter: &Filter, output: &mut Image) {
    let row_len = 3 * output.width();
    let output_rows = output.pixels_mut().chunks_exact_mut(row_len);
    for (row, (first, weights)) in output_rows.zip(filter.outputs()) {
        let inputs = &rows[first * lines..];
        let (whole, rest) = row.as_chunks_mut::<LINE>();
        for (line, bytes) in whole.iter_mut().enumerate() {
            *bytes = weighted_sum(&inputs[line..], lines, weights);
        }
        if !rest.is_empty() {
            let last = weighted_sum(&inputs[whole.len()..], lines, weights);
            rest.copy_from_slice(&last[..rest.len()]);
        }
    }
}

/// The rounded sum of every `step`th line, each times its weight.
#[inline(always)]
fn weighted_sum(lines: &[[u8; LINE]], step: usize, weights: &[i32]) -> [u8; LINE] {
    let mut sums = [1 << (FRACTION_BITS - 1); LINE];
    for (tap, &weight) in weights.iter().enumerate() {
        let line = &lines[tap * step];
        for byte in 0..LINE {
            sums[byte] += i32::from(line[byte]) * weight;
        }
    }
    let mut bytes = [0; LINE];
    for byte in 0..LINE {
        bytes[byte] = (sums[byte] >> FRACTION_BITS).clamp(0, 255) as u8;
    }
    bytes
}

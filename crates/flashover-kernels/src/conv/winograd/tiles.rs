//! Moving tiles of images into the transformed domain and back.
//!
//! The domain holds a matrix for each of the 36 points, `stride` floats apart.

use std::ops::Range;

use super::transforms::{Output, Transform};
use super::{POINTS, SIDE};
use crate::conv::Source;
use crate::conv::window::{Window, with_form};
use crate::gemm::panel_offset;
use crate::isa::with_simd;
use crate::memory::{Scratch, Shared};
use crate::simd::Simd;
use crate::sink::Sink;
use crate::{Element, Isa};

/// Tiles and channels that are copied together, with their padding, and stay in the L1 cache.
const RUN_TILES: usize = 4;
const RUN_CHANNELS: usize = 64;
/// Floats in one line of pixels of that copy.
const RUN_LINE: usize = (RUN_TILES * SIDE + 2) * RUN_CHANNELS;

/// Some rows and columns of the points' matrices.
#[derive(Clone, Copy)]
pub(super) struct Domain {
    pub first: Shared,
    /// Floats from one point's matrix to the next.
    pub stride: usize,
    pub layout: Layout,
}

impl Domain {
    /// A vector of the first point's matrix, which has `size`.
    #[inline(always)]
    fn at<S: Simd>(&self, size: [usize; 2], row: usize, column: usize) -> *mut f32 {
        self.first.at(match self.layout {
            Layout::Rows { stride } => row * stride + column,
            Layout::Panels => panel_offset::<S>(size, row, column),
        })
    }
}

/// How the rows of each point's matrix are stored.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    Rows { stride: usize },
    Panels,
}

/// Images, covered by one tile for each 4×4 pixels of a convolution's output.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// `[N, H, W, C]`
    pub shape: [usize; 4],
    /// Tiles down and across one image.
    pub grid: [usize; 2],
    /// How far above and left of the image the first tile starts.
    pub margin: [usize; 2],
}

impl Tiling {
    pub(super) fn count(&self) -> usize {
        self.shape[0] * self.grid[0] * self.grid[1]
    }

    /// A tile's image, and its first row and column, which wrap around below zero.
    #[inline(always)]
    fn corner(&self, tile: usize) -> [usize; 3] {
        let line = tile / self.grid[1];
        [
            line / self.grid[0],
            (line % self.grid[0] * SIDE).wrapping_sub(self.margin[0]),
            (tile % self.grid[1] * SIDE).wrapping_sub(self.margin[1]),
        ]
    }

    #[inline(always)]
    fn offset(&self, image: usize, y: usize, x: usize) -> usize {
        let [_, height, width, channels] = self.shape;
        ((image * height + y) * width + x) * channels
    }

    /// The lines of pixels that these tiles reach first.
    pub(super) fn pixels(&self, tiles: Range<usize>) -> Range<usize> {
        if tiles.is_empty() {
            return 0..0;
        }
        let edge = |tile, rows_down: usize| {
            let [image, top, _] = self.corner(tile);
            let row = top.wrapping_add(self.margin[0] + rows_down);
            (image * self.shape[1] + row.min(self.shape[1])) * self.shape[2]
        };
        edge(tiles.start, 0)..edge(tiles.end - 1, SIDE + self.margin[0])
    }

    /// Copies some channels of `size` pixels from a tile's corner on, with zeros outside the image.
    fn copy(
        &self,
        isa: Isa,
        source: &Source,
        (tile, size): (usize, [usize; 2]),
        channels: Range<usize>,
        to: &mut [f32],
    ) {
        let ([image, top, left], [_, height, width, _]) = (self.corner(tile), self.shape);
        let index = |x: usize| {
            (x as isize - left.cast_signed())
                .clamp(0, size[1] as isize)
                .unsigned_abs()
        };
        let inside = index(0)..index(width);
        for (dy, line) in to.chunks_exact_mut(RUN_LINE).take(size[0]).enumerate() {
            let (y, line) = (top.wrapping_add(dy), &mut line[..size[1] * RUN_CHANNELS]);
            if y >= height || inside.is_empty() {
                line.fill(0.0);
                continue;
            }
            if inside.len() < size[1] {
                line[..inside.start * RUN_CHANNELS].fill(0.0);
                line[inside.end * RUN_CHANNELS..].fill(0.0);
            }
            let first = (image * height + y) * width + left.wrapping_add(inside.start);
            let target = (&mut line[inside.start * RUN_CHANNELS..], RUN_CHANNELS);
            source.read(
                isa,
                (first..first + inside.len(), 1),
                channels.clone(),
                target,
            );
        }
    }

    /// Transforms some channels of some tiles, each tile into a row of every point's matrix.
    ///
    /// # Safety
    /// The tiles are among this tiling's. `domain` has room for them, and no other thread touches it.
    pub(super) unsafe fn transform<T: Transform<I, 6>, const I: usize>(
        &self,
        isa: Isa,
        source: &Source,
        [tiles, channels]: [Range<usize>; 2],
        domain: Domain,
    ) {
        if source.fits_registers() {
            let block = [tiles, channels];
            // SAFETY: the contract is the same.
            return with_simd!(isa, |simd| with_form!(source, |E, IS_SCALED| unsafe {
                self.transform_in_place::<_, E, T, I, IS_SCALED>(simd, *source, block, domain)
            }));
        }
        let (size, mut copy) = ([tiles.len(), channels.len()], Scratch::new(I * RUN_LINE));
        let mut tile = tiles.start;
        while tile < tiles.end {
            let count = RUN_TILES
                .min(tiles.end - tile)
                .min(self.grid[1] - tile % self.grid[1]);
            for first in channels.clone().step_by(RUN_CHANNELS) {
                let own = first..channels.end.min(first + RUN_CHANNELS);
                self.copy(
                    isa,
                    source,
                    (tile, [I, (count - 1) * SIDE + I]),
                    own.clone(),
                    &mut copy,
                );
                let block = [
                    tile - tiles.start..tile - tiles.start + count,
                    first - channels.start..own.end - channels.start,
                ];
                // SAFETY: the block is part of the tiles and channels that `domain` has room for.
                with_simd!(isa, |simd| unsafe {
                    transform_run::<_, T, I>(simd, &copy, block, size, domain)
                });
            }
            tile += count;
        }
    }

    /// [`Tiling::transform`] without a copy.
    ///
    /// # Safety
    /// As for [`Tiling::transform`].
    unsafe fn transform_in_place<
        S: Simd,
        E: Element,
        T: Transform<I, 6>,
        const I: usize,
        const IS_SCALED: bool,
    >(
        &self,
        simd: S,
        source: Source,
        [tiles, channels]: [Range<usize>; 2],
        domain: Domain,
    ) {
        let size = [tiles.len(), channels.len()];
        assert!(channels.len() % S::LANES == 0);
        let mut window = Window::<E, I, I, IS_SCALED>::new(source, self.shape, channels);
        simd.compile(
            #[inline(always)]
            || {
                for (row, tile) in tiles.enumerate() {
                    window.place(self.corner(tile));
                    for column in (0..size[1]).step_by(S::LANES) {
                        let (to, terms) = (
                            domain.at::<S>(size, row, column),
                            window.terms(simd, column),
                        );
                        T::square(
                            simd,
                            #[inline(always)]
                            // SAFETY: the tile lies in one of the images, and the channels are
                            // whole vectors.
                            |y, x| unsafe { window.load(simd, [y, x], column, terms) },
                            #[inline(always)]
                            // SAFETY: `to` is a vector of the first point's matrix, and the others
                            // lie `stride` apart.
                            |y, line| unsafe { scatter(simd, to, domain.stride, y, line) },
                        );
                    }
                }
            },
        );
    }

    /// Turns some channels of each row of the points' matrices into a tile of the output.
    ///
    /// # Safety
    /// `sink` has this shape, the tiles are among its own, and no other thread touches this block.
    pub(super) unsafe fn write(
        &self,
        isa: Isa,
        domain: (&[f32], usize),
        [tiles, channels]: [Range<usize>; 2],
        sink: &Sink,
    ) {
        let mut written = Vec::with_capacity(tiles.len() * SIDE * SIDE);
        // SAFETY: the contract is the same.
        with_simd!(isa, |simd| unsafe {
            self.write_with(simd, domain, [tiles, channels.clone()], sink, &mut written)
        });
        // SAFETY: `written` lists the pixels that were just put.
        unsafe { sink.finish(isa, &written, channels) };
    }

    /// # Safety
    /// As for [`Tiling::write`].
    unsafe fn write_with<S: Simd>(
        &self,
        simd: S,
        (domain, stride): (&[f32], usize),
        [tiles, channels]: [Range<usize>; 2],
        sink: &Sink,
        written: &mut Vec<usize>,
    ) {
        let [_, height, width, row_len] = self.shape;
        assert!((POINTS - 1) * stride + tiles.len() * row_len <= domain.len());
        assert!(channels.end <= row_len && channels.len() % S::LANES == 0);
        simd.compile(
            #[inline(always)]
            || {
                for (row, tile) in tiles.enumerate() {
                    let [image, top, left] = self.corner(tile);
                    let kept = SIDE.min(width - left);
                    let mut pixels = [[0; SIDE]; SIDE];
                    for dy in 0..SIDE {
                        for dx in 0..SIDE {
                            pixels[dy][dx] = self.offset(image, top + dy, left + dx.min(kept - 1));
                        }
                        if top + dy < height {
                            written.extend(pixels[dy]);
                            written.truncate(written.len() - SIDE + kept);
                        }
                    }
                    for channel in channels.clone().step_by(S::LANES) {
                        let from = domain[row * row_len + channel..].as_ptr();
                        Output::square(
                            simd,
                            #[inline(always)]
                            // SAFETY: the assertions keep this vector of the last point inside
                            // `domain`.
                            |y, x| unsafe { simd.load(from.add((y * 6 + x) * stride)) },
                            #[inline(always)]
                            // SAFETY: lines below the image are skipped, and columns beyond it
                            // repeat the tile's last.
                            |y, [a, b, c, d]| unsafe {
                                if top + y < height {
                                    let sums = [[a], [b], [c], [d]];
                                    sink.put(simd, pixels[y], kept, (channel, None), sums);
                                }
                            },
                        );
                    }
                }
            },
        );
    }
}

/// Transforms a copied run of tiles into some rows and columns of matrices of `size`.
///
/// # Safety
/// `domain` has room for this block, and no other thread touches it. There are at most
/// [`RUN_CHANNELS`] columns.
unsafe fn transform_run<S: Simd, T: Transform<I, 6>, const I: usize>(
    simd: S,
    copy: &[f32],
    [rows, columns]: [Range<usize>; 2],
    size: [usize; 2],
    domain: Domain,
) {
    assert!(copy.len() == I * RUN_LINE && rows.len() <= RUN_TILES && columns.len() % S::LANES == 0);
    simd.compile(
        #[inline(always)]
        || {
            for (tile, row) in rows.enumerate() {
                for column in columns.clone().step_by(S::LANES) {
                    let from = copy[tile * SIDE * RUN_CHANNELS + column - columns.start..].as_ptr();
                    let to = domain.at::<S>(size, row, column);
                    T::square(
                        simd,
                        #[inline(always)]
                        // SAFETY: `copy` has `I` lines, each with room for a whole run of tiles.
                        |y, x| unsafe { simd.load(from.add(y * RUN_LINE + x * RUN_CHANNELS)) },
                        #[inline(always)]
                        // SAFETY: `to` is a vector of the first point's matrix, and the others lie
                        // `stride` apart.
                        |y, line| unsafe { scatter(simd, to, domain.stride, y, line) },
                    );
                }
            }
        },
    );
}

/// Stores row `y` of a square of `N × N` vectors that lie `stride` apart.
///
/// # Safety
/// That row of the square at `to` is writable.
#[inline(always)]
pub(super) unsafe fn scatter<S: Simd, const N: usize>(
    simd: S,
    to: *mut f32,
    stride: usize,
    y: usize,
    line: [S::Vector; N],
) {
    for x in 0..N {
        // SAFETY: the vector is one of that row.
        unsafe { simd.store(to.add((y * N + x) * stride), line[x]) };
    }
}

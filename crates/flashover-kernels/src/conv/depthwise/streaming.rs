//! The usual depthwise convolution, 3×3 with a padding of 1, straight from memory to memory.
//!
//! It waits for memory, and without a copy its reads, its arithmetic and its writes all overlap.

use std::ops::Range;

use crate::conv::blocks::Grid;
use crate::conv::window::{Window, with_form};
use crate::conv::{Conv, Source, sum_of_shares, volume};
use crate::isa::with_simd;
use crate::memory::Shared;
use crate::simd::{LINE, Simd, prefetch};
use crate::sink::Sink;
use crate::tasks::{self, Pieces};
use crate::with_type;
use crate::{Element, Isa};

/// Outputs across one tile.
const ACROSS: usize = 4;
/// The most outputs in a task, which a tally reads again.
const TASK_FLOATS: usize = 32 << 10;

pub(super) fn applies(isa: Isa, conv: &Conv) -> bool {
    [conv.kernel, conv.padding, conv.dilation] == [[3; 2], [1; 2], [1; 2]]
        && matches!(conv.stride, [1, 1] | [2, 2])
        && conv.groups.is_multiple_of(isa.lanes())
}

/// How a tile of `DOWN` lines of outputs depends on a window of `HEIGHT × WIDTH` inputs.
trait Stencil<const DOWN: usize, const HEIGHT: usize, const WIDTH: usize> {
    /// Along one axis, where the window of the tile at `output` starts. It wraps around below zero.
    fn corner(output: usize) -> usize;
    /// Along one axis, the tap between places in the window and in the tile. It is none if above 2.
    fn tap(input: usize, output: usize) -> usize;
}

struct Forward<const STRIDE: usize>;
/// From the output's gradient to the input's.
struct Backward<const STRIDE: usize>;

impl<const STRIDE: usize, const D: usize, const H: usize, const W: usize> Stencil<D, H, W>
    for Forward<STRIDE>
{
    #[inline(always)]
    fn corner(output: usize) -> usize {
        (output * STRIDE).wrapping_sub(1)
    }

    #[inline(always)]
    fn tap(input: usize, output: usize) -> usize {
        input.wrapping_sub(output * STRIDE)
    }
}

impl<const STRIDE: usize, const D: usize, const H: usize, const W: usize> Stencil<D, H, W>
    for Backward<STRIDE>
{
    #[inline(always)]
    fn corner(output: usize) -> usize {
        (output / STRIDE).wrapping_sub(2 - STRIDE)
    }

    #[inline(always)]
    fn tap(input: usize, output: usize) -> usize {
        (output + 3 - STRIDE).wrapping_sub(input * STRIDE)
    }
}

/// Blocks of the rows of tiles that are `down` lines high, and shares of the channels.
pub(in crate::conv) fn grid(
    isa: Isa,
    [images, height, width, channels]: [usize; 4],
    down: usize,
) -> Grid {
    let (rows, pixels) = (images * height.div_ceil(down), down * width.max(1));
    Grid::new(
        isa,
        Pieces::within(rows * pixels, pixels, TASK_FLOATS / channels),
        channels,
        1,
    )
}

/// The lines in a tile of the output.
pub(in crate::conv) fn lines(conv: &Conv) -> usize {
    if conv.stride[0] == 1 { 2 } else { 1 }
}

/// Prefetches the lines of pixels that the next row of tiles is the first to touch.
///
/// A tile reads a few vectors from each of many pixels, in which the hardware sees no stream.
struct Prefetcher {
    next: usize,
    /// The bytes that it moves on by for each vector of channels in a tile, and their cache lines.
    step: usize,
    lines: usize,
}

impl Prefetcher {
    /// From the value `first` of a tensor at `address`, of which a tile takes so many new `pixels`.
    #[inline(always)]
    fn new<S: Simd>((address, size): (usize, usize), first: usize, pixels: usize) -> Self {
        Self {
            next: address.wrapping_add(first.wrapping_mul(size)),
            step: pixels * S::LANES * size,
            lines: (pixels * S::LANES).div_ceil(LINE),
        }
    }

    #[inline(always)]
    fn advance(&mut self) {
        for line in 0..self.lines {
            prefetch(self.next.wrapping_add(line * LINE * size_of::<f32>()));
        }
        self.next = self.next.wrapping_add(self.step);
    }
}

/// The images that are read, and the shape of those that the tiles cover.
#[derive(Clone, Copy)]
struct Sweep<'a> {
    source: Source<'a>,
    from: [usize; 4],
    to: [usize; 4],
}

/// Picks the instruction set and the form of the source for a method of [`Sweep`].
macro_rules! dispatch {
    ($isa:expr, $sweep:ident.$method:ident::<$stencil:ty, $($size:tt),*>($($argument:expr),*)) => {
        with_simd!($isa, |simd| with_form!($sweep.source, |E, IS_SCALED| {
            $sweep.$method::<_, E, $stencil, $($size,)* IS_SCALED>(simd, $($argument),*)
        }))
    };
}

impl Sweep<'_> {
    /// The image and the first line of each row of tiles in a block of [`grid`].
    #[inline(always)]
    fn rows(&self, block: Range<usize>, down: usize) -> impl Iterator<Item = [usize; 2]> {
        let (rows, pixels) = (self.to[1].div_ceil(down), down * self.to[2].max(1));
        (block.start / pixels..block.end / pixels).map(move |row| [row / rows, row % rows * down])
    }

    /// Smaller tensors are still in a cache, where a prefetch takes lines from another thread.
    fn is_large(&self) -> bool {
        volume(self.from) + volume(self.to) > 2 << 20
    }

    /// For the source, after the row of tiles at `top`.
    #[inline(always)]
    fn prefetcher<
        S: Simd,
        E,
        T: Stencil<DOWN, H, W>,
        const DOWN: usize,
        const H: usize,
        const W: usize,
    >(
        &self,
        [image, top]: [usize; 2],
    ) -> Prefetcher {
        let ([_, height, width, _], Source { values, pitch, .. }) = (self.from, self.source);
        let [down, across] = [DOWN, ACROSS].map(|len| T::corner(len).wrapping_sub(T::corner(0)));
        let line = (image * height + H).wrapping_add(T::corner(top));
        Prefetcher::new::<S>(
            (values.as_ptr().addr(), size_of::<E>()),
            line * width * pitch,
            down * across,
        )
    }

    /// # Safety
    /// `block` is one of [`grid`]'s, and `channels` are whole vectors. `sink` has the shape `to`,
    /// and no other thread touches this part of it.
    unsafe fn write<
        S: Simd,
        E: Element,
        T: Stencil<DOWN, H, W>,
        const DOWN: usize,
        const H: usize,
        const W: usize,
        const IS_SCALED: bool,
    >(
        &self,
        simd: S,
        [block, channels]: [Range<usize>; 2],
        weight: &[f32],
        sink: &Sink,
    ) {
        let ([_, height, width, all], prefetches) = (self.to, self.is_large());
        assert!(weight.len() == 9 * all && channels.end <= all);
        let mut window =
            Window::<E, H, W, IS_SCALED>::new(self.source, self.from, channels.clone());
        simd.compile(
            #[inline(always)]
            // SAFETY: the window is placed in the block's images, `weight` has nine taps of every
            // channel, and only pixels inside the image are put.
            || unsafe {
                for [image, top] in self.rows(block, DOWN) {
                    let mut inputs = self.prefetcher::<S, E, T, DOWN, H, W>([image, top]);
                    let below = (image * height + top + DOWN) * width * all;
                    let mut outputs = Prefetcher::new::<S>(sink.address(), below, DOWN * ACROSS);
                    for left in (0..width).step_by(ACROSS) {
                        window.place([image, T::corner(top), T::corner(left)]);
                        let kept = ACROSS.min(width - left);
                        let mut pixels = [0; ACROSS];
                        for x in 0..ACROSS {
                            pixels[x] = ((image * height + top) * width + left + x.min(kept - 1)) * all;
                        }
                        for channel in channels.clone().step_by(S::LANES) {
                            let (column, weight) = (channel - channels.start, weight.as_ptr().add(channel));
                            let terms = window.terms(simd, column);
                            if prefetches {
                                inputs.advance();
                                outputs.advance();
                            }
                            let mut sums = [[[simd.splat(0.0)]; ACROSS]; DOWN];
                            unrolled!(y in H, {
                                unrolled!(x in W, {
                                    let value = window.load(simd, [y, x], column, terms);
                                    for down in 0..DOWN {
                                        for across in 0..ACROSS {
                                            let (ky, kx) = (T::tap(y, down), T::tap(x, across));
                                            if ky < 3 && kx < 3 {
                                                let weight = simd.load(weight.add((3 * ky + kx) * all));
                                                let [sum] = &mut sums[down][across];
                                                *sum = simd.mul_add(value, weight, *sum);
                                            }
                                        }
                                    }
                                });
                            });
                            sink.put(simd, pixels, kept, (channel, None), sums[0]);
                            if DOWN == 2 && top + 1 < height {
                                let below = pixels.map(|pixel| pixel + width * all);
                                sink.put(simd, below, kept, (channel, None), sums[DOWN - 1]);
                            }
                        }
                    }
                }
            },
        );
    }

    /// Adds a block's share to the weights' gradient at `out`.
    ///
    /// # Safety
    /// `block` is one of [`grid`]'s, and `channels` are whole vectors. `out` is a row of all the
    /// channels for each tap, in which these are initialised, and no other thread touches them.
    unsafe fn add_weight_grad<
        S: Simd,
        E: Element,
        T: Stencil<DOWN, H, W>,
        const DOWN: usize,
        const H: usize,
        const W: usize,
        const IS_SCALED: bool,
    >(
        &self,
        simd: S,
        [block, channels]: [Range<usize>; 2],
        grad: Source,
        out: Shared,
    ) {
        let mut window =
            Window::<E, H, W, IS_SCALED>::new(self.source, self.from, channels.clone());
        let mut tile = Window::<E, DOWN, ACROSS, false>::new(grad, self.to, channels.clone());
        let ([_, height, width, all], prefetches) = (self.to, self.is_large());
        simd.compile(
            #[inline(always)]
            // SAFETY: both windows are placed in the block's images, and each vector is one of
            // `channels`.
            || unsafe {
                for [image, top] in self.rows(block, DOWN) {
                    let mut inputs = self.prefetcher::<S, E, T, DOWN, H, W>([image, top]);
                    let below = (image * height + top + DOWN) * width * grad.pitch;
                    let address = (grad.values.as_ptr().addr(), size_of::<E>());
                    let mut grads = Prefetcher::new::<S>(address, below, DOWN * ACROSS);
                    for left in (0..width).step_by(ACROSS) {
                        window.place([image, T::corner(top), T::corner(left)]);
                        tile.place([image, top, left]);
                        for column in (0..channels.len()).step_by(S::LANES) {
                            let terms = window.terms(simd, column);
                            if prefetches {
                                inputs.advance();
                                grads.advance();
                            }
                            let mut sums = [simd.splat(0.0); 9];
                            unrolled!(y in H, {
                                unrolled!(x in W, {
                                    let value = window.load(simd, [y, x], column, terms);
                                    for down in 0..DOWN {
                                        for across in 0..ACROSS {
                                            let (ky, kx) = (T::tap(y, down), T::tap(x, across));
                                            if ky < 3 && kx < 3 {
                                                let grad = tile.load(simd, [down, across], column, terms);
                                                sums[3 * ky + kx] = simd.mul_add(value, grad, sums[3 * ky + kx]);
                                            }
                                        }
                                    }
                                });
                            });
                            for tap in 0..9 {
                                let to = out.at(tap * all + channels.start + column);
                                simd.store(to, simd.add(simd.load(to), sums[tap]));
                            }
                        }
                    }
                }
            },
        );
    }
}

/// # Safety
/// `conv` is depthwise, this module [`applies`], and `sink` has the output's shape.
pub(super) unsafe fn forward(isa: Isa, conv: &Conv, source: Source, weight: &[f32], sink: Sink) {
    let sweep = Sweep {
        source,
        from: conv.input,
        to: conv.output(),
    };
    let ([_, height, width, channels], down) = (sweep.to, lines(conv));
    let grid = grid(isa, sweep.to, down);
    tasks::for_each([grid.columns.count(), grid.rows.count()], &|[
        share,
        block,
    ]| {
        let own = [grid.rows.get(block), grid.columns.get(share)];
        let mut written = Vec::with_capacity(own[0].len());
        for [image, top] in sweep.rows(own[0].clone(), down) {
            let lines = image * height + top..image * height + height.min(top + down);
            written.extend((lines.start * width..lines.end * width).map(|pixel| pixel * channels));
        }
        // SAFETY: each task has its own lines and channels of the sink.
        unsafe {
            match conv.stride[0] {
                1 => dispatch!(isa, sweep.write::<Forward<1>, 2, 4, 6>(own, weight, &sink)),
                _ => dispatch!(isa, sweep.write::<Forward<2>, 1, 3, 9>(own, weight, &sink)),
            }
            sink.finish(isa, &written, grid.columns.get(share));
        }
    });
}

/// # Safety
/// `conv` is depthwise, this module [`applies`], `sink` has the input's shape, and `grad` is not
/// scaled.
pub(super) unsafe fn input_grad(isa: Isa, conv: &Conv, grad: Source, weight: &[f32], sink: Sink) {
    let sweep = Sweep {
        source: grad,
        from: conv.output(),
        to: conv.input,
    };
    let grid = grid(isa, sweep.to, 2);
    tasks::for_each([grid.columns.count(), grid.rows.count()], &|[
        share,
        block,
    ]| {
        let own = [grid.rows.get(block), grid.columns.get(share)];
        with_simd!(isa, |simd| with_type!(
            grad.values.half().is_some(),
            // SAFETY: each task has its own lines and channels of the sink.
            |E| unsafe {
                match conv.stride[0] {
                    1 => sweep.write::<_, E, Backward<1>, 2, 4, 6, false>(simd, own, weight, &sink),
                    _ => sweep.write::<_, E, Backward<2>, 2, 2, 3, false>(simd, own, weight, &sink),
                }
            }
        ));
    });
}

/// `grad` is of the same type as `source`, and not scaled.
pub(super) fn weight_grad(isa: Isa, conv: &Conv, source: Source, grad: Source) -> Vec<f32> {
    assert!(super::applies(conv) && applies(isa, conv));
    let sweep = Sweep {
        source,
        from: conv.input,
        to: conv.output(),
    };
    let (grid, channels) = (grid(isa, sweep.to, lines(conv)), conv.groups);
    let shares = grid
        .rows
        .recut(grid.rows.count().min(16 * rayon::current_num_threads()));
    // SAFETY: each task has its own channels of its share's gradient. They are whole vectors, and
    // are zeroed before anything is added.
    let task = |out: Shared, own: [Range<usize>; 2]| unsafe {
        for tap in 0..9 {
            out.at(tap * channels + own[1].start)
                .write_bytes(0, own[1].len());
        }
        match conv.stride[0] {
            1 => dispatch!(
                isa,
                sweep.add_weight_grad::<Forward<1>, 2, 4, 6>(own, grad, out)
            ),
            _ => dispatch!(
                isa,
                sweep.add_weight_grad::<Forward<2>, 1, 3, 9>(own, grad, out)
            ),
        }
    };
    let fill = |outs: &[Shared]| {
        tasks::for_each([grid.columns.count(), shares.count()], &|[
            columns,
            share,
        ]| {
            task(outs[share], [shares.get(share), grid.columns.get(columns)]);
        });
    };
    // SAFETY: each task zeroes its part first.
    unsafe { sum_of_shares(shares.count(), 9 * channels, fill) }
}

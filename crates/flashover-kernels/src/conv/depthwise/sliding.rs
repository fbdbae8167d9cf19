//! Depthwise kernels that are 5 or 7 wide, at stride 1.
//!
//! A tile is a run of pixels along a line, so each vector that it loads serves a whole row of taps.
//! A task takes few channels of many lines, which keeps the border of its band small.

use std::ops::Range;

use crate::Isa;
use crate::conv::classes::Class;
use crate::conv::patches::Band;
use crate::conv::{Patches, Source, sum_of_shares};
use crate::isa::with_simd;
use crate::lookahead::{Lookahead, Span};
use crate::memory::{Scratch, Shared};
use crate::simd::{LINE, Simd, prefetch};
use crate::sink::Sink;
use crate::tasks::{self, Pieces};

/// Pixels in a tile. With a row of seven taps they fill AVX2's registers.
const RUN: usize = 7;
/// The channels of a task, which are the pitch of its band.
const CHANNELS: usize = 2 * LINE;
const TASK_PIXELS: usize = 800;

pub(super) fn applies(isa: Isa, patches: &Patches) -> bool {
    let across = &patches.axes[1];
    let is_dense = across.offsets.windows(2).all(|pair| pair[1] == pair[0] + 1);
    matches!(across.offsets.len(), 5 | 7)
        && (is_dense && across.step == 1 && across.patches >= RUN)
        && patches.taps() > 0
        && patches.channels.is_multiple_of(isa.lanes())
}

/// Blocks of whole lines, and of channels.
fn cut(patches: &Patches) -> [Pieces; 2] {
    let rows = Pieces::within(patches.rows(), patches.unit(), TASK_PIXELS);
    let columns = Pieces::within(patches.channels, CHANNELS, CHANNELS);
    let enough = rayon::current_num_threads().div_ceil(columns.count());
    [rows.recut(rows.count().max(enough)), columns]
}

/// The block that a thread mostly takes after this one.
fn next([rows, columns]: [Pieces; 2], [down, across]: [usize; 2]) -> [Range<usize>; 2] {
    let (wraps, across) = (
        (across + 1) / columns.count(),
        (across + 1) % columns.count(),
    );
    [rows.get(down + wraps), columns.get(across)]
}

/// One block of a task.
struct Block<'a> {
    band: Band,
    /// Patches in a line.
    width: usize,
    channels: Range<usize>,
    upcoming: &'a [Span],
}

impl Block<'_> {
    /// Each tile's first patch, and how many of its last patches no earlier tile has. A line's last
    /// tile overlaps the one before.
    #[inline(always)]
    fn tiles(&self, line: usize) -> impl Iterator<Item = (usize, usize)> {
        let width = self.width;
        (0..width)
            .step_by(RUN)
            .map(move |x| (line + x.min(width - RUN), RUN.min(width - x)))
    }

    #[inline(always)]
    fn lookahead<S: Simd, const K: usize>(&self) -> Lookahead<'_> {
        let lines = self.band.origins.len() / self.width;
        let tiles = lines * self.width.div_ceil(RUN) * (self.channels.len() / S::LANES);
        Lookahead::new(self.upcoming, tiles, 3 * self.band.taps.len() / K)
    }

    /// # Safety
    /// The band has rows of `K` taps, and `weights` has [`CHANNELS`] for each. `places` are those of
    /// its patches in `sink`, where no other thread touches these channels.
    unsafe fn write<S: Simd, const K: usize>(
        &self,
        simd: S,
        weights: &[f32],
        (sink, places): (&Sink, &[usize]),
    ) {
        let (band, mut lookahead) = (&self.band, self.lookahead::<S, K>());
        simd.compile(
            #[inline(always)]
            // SAFETY: a tile lies within a line of patches, so its taps lie within the band.
            || unsafe {
                for line in (0..places.len()).step_by(self.width) {
                    for (first, new) in self.tiles(line) {
                        // From right to left, so that the new ones come first.
                        let mut rows = [0; RUN];
                        for x in 0..RUN {
                            rows[x] = places[first + RUN - 1 - x];
                        }
                        for column in (0..self.channels.len()).step_by(S::LANES) {
                            let origin = band.values.as_ptr().add(band.origins[first] + column);
                            let mut weights = weights.as_ptr().add(column);
                            let mut requests = lookahead.next_tile(origin);
                            let mut sums = [[simd.splat(0.0)]; RUN];
                            for taps in band.taps.as_chunks::<K>().0 {
                                for _ in 0..3 {
                                    prefetch(requests.take());
                                }
                                let mut row = [simd.splat(0.0); K];
                                for tap in 0..K {
                                    row[tap] = simd.load(weights.add(tap * CHANNELS));
                                }
                                slide::<S, K>(
                                    simd,
                                    origin.add(taps[0]),
                                    #[inline(always)]
                                    |value, x, tap| {
                                        let [sum] = &mut sums[RUN - 1 - x];
                                        *sum = simd.mul_add(value, row[tap], *sum);
                                    },
                                );
                                weights = weights.wrapping_add(K * CHANNELS);
                            }
                            sink.put(simd, rows, new, (self.channels.start + column, None), sums);
                        }
                    }
                }
            },
        );
    }

    /// Adds this block's terms of the weights' gradient to `sums`.
    ///
    /// # Safety
    /// The band has rows of `K` taps. `sums` has [`CHANNELS`] for each tap, and `grads` for each
    /// patch.
    unsafe fn add_weight_grad<S: Simd, const K: usize>(
        &self,
        simd: S,
        grads: &[f32],
        sums: &mut [f32],
    ) {
        let (band, mut lookahead) = (&self.band, self.lookahead::<S, K>());
        simd.compile(
            #[inline(always)]
            // SAFETY: a tile lies within a line of patches, so its taps lie within the band.
            || unsafe {
                for line in (0..band.origins.len()).step_by(self.width) {
                    for (first, new) in self.tiles(line) {
                        for column in (0..self.channels.len()).step_by(S::LANES) {
                            let origin = band.values.as_ptr().add(band.origins[first] + column);
                            let mut requests = lookahead.next_tile(origin);
                            let mut run = [simd.splat(0.0); RUN];
                            for x in 0..RUN {
                                if x + new >= RUN {
                                    run[x] = simd
                                        .load(grads.as_ptr().add((first + x) * CHANNELS + column));
                                }
                            }
                            let mut sums = sums.as_mut_ptr().add(column);
                            for taps in band.taps.as_chunks::<K>().0 {
                                for _ in 0..3 {
                                    prefetch(requests.take());
                                }
                                let mut row = [simd.splat(0.0); K];
                                for tap in 0..K {
                                    row[tap] = simd.load(sums.add(tap * CHANNELS));
                                }
                                slide::<S, K>(
                                    simd,
                                    origin.add(taps[0]),
                                    #[inline(always)]
                                    |value, x, tap| {
                                        row[tap] = simd.mul_add(value, run[x], row[tap])
                                    },
                                );
                                for tap in 0..K {
                                    simd.store(sums.add(tap * CHANNELS), row[tap]);
                                }
                                sums = sums.wrapping_add(K * CHANNELS);
                            }
                        }
                    }
                }
            },
        );
    }
}

/// Gives `term` each vector under a tile's row of taps, with each pixel and tap that read it.
///
/// # Safety
/// `RUN + K - 1` pixels of a band begin at `from`.
#[inline(always)]
unsafe fn slide<S: Simd, const K: usize>(
    simd: S,
    from: *const f32,
    mut term: impl FnMut(S::Vector, usize, usize),
) {
    unrolled!(at in RUN + K - 1, {
        // SAFETY: the caller vouches for this pixel.
        let value = unsafe { simd.load(from.add(at * CHANNELS)) };
        for tap in 0..K {
            if at.wrapping_sub(tap) < RUN {
                term(value, at - tap, tap);
            }
        }
    });
}

/// # Safety
/// This module [`applies`], and `sink` has the shape that the class's lattices lie in.
pub(super) unsafe fn multiply(
    isa: Isa,
    class: &Class,
    source: &Source,
    weight: &[f32],
    sink: Sink,
) {
    let (patches, cut) = (&class.patches, cut(&class.patches));
    tasks::for_each(cut.map(Pieces::count), &|index| {
        let [rows, channels] = [0, 1].map(|axis| cut[axis].get(index[axis]));
        if rows.is_empty() {
            return;
        }
        let mut weights = Scratch::new(class.taps.len() * CHANNELS);
        for (to, tap) in weights.chunks_mut(CHANNELS).zip(&class.taps) {
            to[..channels.len()]
                .copy_from_slice(&weight[tap * patches.channels..][channels.clone()]);
        }
        let mut upcoming = Vec::new();
        patches.add_spans(source, next(cut, index), &mut upcoming);
        upcoming.extend(sink.spans(patches.channels, next(cut, index)));
        let places = class.places(rows.clone(), patches.channels);
        let block = Block {
            band: patches.band(isa, source, [rows, channels.clone()], CHANNELS),
            width: patches.axes[1].patches,
            channels,
            upcoming: &upcoming,
        };
        // SAFETY: each task has its own lines and channels of the sink.
        unsafe {
            with_simd!(isa, |simd| match patches.axes[1].offsets.len() {
                5 => block.write::<_, 5>(simd, &weights, (&sink, &places)),
                _ => block.write::<_, 7>(simd, &weights, (&sink, &places)),
            });
            sink.finish(isa, &places, block.channels);
        }
    });
}

pub(super) fn weight_grad(isa: Isa, patches: &Patches, input: &Source, grad: &Source) -> Vec<f32> {
    assert!(applies(isa, patches));
    let (cut @ [rows, columns], all) = (cut(patches), patches.channels);
    let shares = Pieces::new(rows.count(), 1, 2 * rayon::current_num_threads());
    let len = patches.taps() * CHANNELS;
    let task = |out: Shared, share: Range<usize>, across: Range<usize>| {
        let mut sums = vec![0.0; across.len() * len];
        for down in share {
            for (across, sums) in across.clone().zip(sums.chunks_mut(len)) {
                let (pixels, channels) = (rows.get(down), columns.get(across));
                let mut grads = Scratch::new(pixels.len() * CHANNELS);
                grad.read(
                    isa,
                    (pixels.clone(), 1),
                    channels.clone(),
                    (&mut grads, CHANNELS),
                );
                let [next_pixels, next_channels] = next(cut, [down, across]);
                let mut upcoming =
                    Vec::from_iter(grad.spans((next_pixels.clone(), 1), &next_channels));
                patches.add_spans(input, [next_pixels, next_channels], &mut upcoming);
                let block = Block {
                    band: patches.band(isa, input, [pixels, channels.clone()], CHANNELS),
                    width: patches.axes[1].patches,
                    channels,
                    upcoming: &upcoming,
                };
                // A block's own sums first, so that no one sum in f32 gets too long.
                let mut own = Scratch::new(len);
                own.fill(0.0);
                // SAFETY: both buffers were made to those sizes.
                with_simd!(isa, |simd| unsafe {
                    match patches.axes[1].offsets.len() {
                        5 => block.add_weight_grad::<_, 5>(simd, &grads, &mut own),
                        _ => block.add_weight_grad::<_, 7>(simd, &grads, &mut own),
                    }
                });
                sums.iter_mut()
                    .zip(&*own)
                    .for_each(|(sum, term)| *sum += term);
            }
        }
        for (channels, sums) in across.map(|it| columns.get(it)).zip(sums.chunks(len)) {
            for (tap, sums) in sums.chunks(CHANNELS).enumerate() {
                // SAFETY: each task has its own channels of its share's gradient.
                unsafe {
                    out.at(tap * all + channels.start)
                        .copy_from(sums.as_ptr(), channels.len())
                };
            }
        }
    };
    let parts = Pieces::new(
        columns.count(),
        1,
        4 * rayon::current_num_threads() / shares.count(),
    );
    let fill = |outs: &[Shared]| {
        tasks::for_each([shares.count(), parts.count()], &|[share, part]| {
            task(outs[share], shares.get(share), parts.get(part));
        });
    };
    // SAFETY: the parts of each share cover the weights.
    unsafe { sum_of_shares(shares.count(), patches.taps() * all, fill) }
}

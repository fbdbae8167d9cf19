//! Both passes of a pool as one kind of work: each pixel is made from a few of another tensor.

use crate::isa::with_simd;
use crate::memory::{Shared, volume};
use crate::simd::{LINE, Simd, for_vectors};
use crate::tasks::{self, Pieces};
use crate::{Element, Isa};

/// The floats that a task reads or writes, whichever are more.
const TASK_FLOATS: usize = 16 << 10;

/// A row or a column that is read, with the divisor of the window that links it.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub index: usize,
    pub divisor: usize,
}

/// A pixel that is read.
#[derive(Clone, Copy)]
pub(super) struct Pixel {
    offset: usize,
    /// Its index in its image, in the bits of a float.
    place: f32,
    divisor: f32,
}

/// One vector of the result.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a, E> {
    from: *const E,
    pixels: &'a [Pixel],
    /// The offset of the result's pixel, and its index in its image in the bits of a float.
    offset: usize,
    place: f32,
    channel: usize,
    lanes: Option<usize>,
}

impl<E> Cell<'_, E> {
    /// # Safety
    /// `from` has the shape of the tensor that is read, and `pixel` is one of the cell's.
    #[inline(always)]
    unsafe fn load<S: Simd, T: Element>(
        &self,
        simd: S,
        from: *const T,
        pixel: &Pixel,
    ) -> S::Vector {
        // SAFETY: the cell's vector lies inside each of its pixels.
        unsafe { simd.load_as(from.add(pixel.offset + self.channel), self.lanes) }
    }

    /// # Safety
    /// `out` has the result's shape, and no other thread touches this cell of it.
    #[inline(always)]
    unsafe fn store<S: Simd, T: Element>(&self, simd: S, out: Shared<T>, value: S::Vector) {
        // SAFETY: the cell's vector lies inside the result.
        unsafe { simd.store_as(out.at(self.offset + self.channel), self.lanes, value) }
    }
}

/// Writes one vector of a result.
pub(super) trait Reduce<E>: Sync {
    /// # Safety
    /// The cell's vector lies inside each of its pixels and inside the results, where no other
    /// thread touches it. Whatever else this reads has the shape of the cell's `from`.
    unsafe fn write<S: Simd>(&self, simd: S, cell: Cell<E>);
}

pub(super) struct Largest<E> {
    pub out: Shared<E>,
    pub places: Option<Shared<u32>>,
}

impl<E: Element> Reduce<E> for Largest<E> {
    /// # Safety
    /// As for [`Reduce::write`].
    #[inline(always)]
    unsafe fn write<S: Simd>(&self, simd: S, cell: Cell<E>) {
        let mut best = simd.splat(f32::NEG_INFINITY);
        let mut place = simd.splat(cell.pixels.first().map_or(0.0, |pixel| pixel.place));
        for pixel in cell.pixels {
            // SAFETY: the pixel is one of the cell's.
            let value = unsafe { cell.load(simd, cell.from, pixel) };
            place = simd.if_larger([value, best], simd.splat(pixel.place), place);
            best = simd.if_larger([value, best], value, best);
        }
        // SAFETY: this cell of the result is the caller's to write.
        unsafe { cell.store(simd, self.out, best) };
        if let Some(places) = self.places {
            // SAFETY: so is this cell of the places, and a `u32` is as large as a float.
            unsafe { cell.store(simd, places.cast::<f32>(), place) };
        }
    }
}

/// The gradients of the windows in which a pixel was the largest. `places` is as long as they are.
pub(super) struct Taken<'a, E> {
    pub out: Shared<E>,
    pub places: &'a [u32],
}

impl<E: Element> Reduce<E> for Taken<'_, E> {
    /// # Safety
    /// As for [`Reduce::write`].
    #[inline(always)]
    unsafe fn write<S: Simd>(&self, simd: S, cell: Cell<E>) {
        let mut sum = simd.splat(0.0);
        for pixel in cell.pixels {
            // SAFETY: `places` has the gradient's shape, and any `u32` is the bits of a float.
            let place = unsafe { cell.load(simd, self.places.as_ptr().cast::<f32>(), pixel) };
            // SAFETY: the pixel is one of the cell's.
            let grad = unsafe { cell.load(simd, cell.from, pixel) };
            sum = simd.add(sum, simd.if_same([place, simd.splat(cell.place)], grad));
        }
        // SAFETY: this cell of the result is the caller's to write.
        unsafe { cell.store(simd, self.out, sum) };
    }
}

pub(super) struct Mean<E> {
    pub out: Shared<E>,
}

impl<E: Element> Reduce<E> for Mean<E> {
    /// # Safety
    /// As for [`Reduce::write`].
    #[inline(always)]
    unsafe fn write<S: Simd>(&self, simd: S, cell: Cell<E>) {
        let mut sum = simd.splat(0.0);
        for pixel in cell.pixels {
            // SAFETY: the pixel is one of the cell's.
            sum = simd.add(sum, unsafe { cell.load(simd, cell.from, pixel) });
        }
        let divisor = cell.pixels.first().map_or(1.0, |pixel| pixel.divisor);
        // SAFETY: this cell of the result is the caller's to write.
        unsafe { cell.store(simd, self.out, simd.div(sum, simd.splat(divisor))) };
    }
}

/// A pixel's shares of the gradients of the averages that it is part of.
pub(super) struct Share<E> {
    pub out: Shared<E>,
}

impl<E: Element> Reduce<E> for Share<E> {
    /// # Safety
    /// As for [`Reduce::write`].
    #[inline(always)]
    unsafe fn write<S: Simd>(&self, simd: S, cell: Cell<E>) {
        let mut sum = simd.splat(0.0);
        for pixel in cell.pixels {
            // SAFETY: the pixel is one of the cell's.
            let grad = unsafe { cell.load(simd, cell.from, pixel) };
            sum = simd.add(sum, simd.mul(grad, simd.splat(pixel.divisor.recip())));
        }
        // SAFETY: this cell of the result is the caller's to write.
        unsafe { cell.store(simd, self.out, sum) };
    }
}

/// Has `reduce` write every vector of a result that has a row and a column for each of `terms`.
///
/// # Safety
/// `reduce` writes to tensors of that shape, and the terms lie inside `from`'s images.
pub(super) unsafe fn for_each_pixel<E: Element>(
    isa: Isa,
    (from, shape): (&[E], [usize; 4]),
    terms: &[Vec<Vec<Term>>; 2],
    reduce: &impl Reduce<E>,
) {
    assert_eq!(from.len(), volume(shape));
    let ([images, from_height, from_width, channels], [rows, columns]) = (shape, terms);
    let (lines, line_len) = (images * rows.len(), columns.len() * channels);
    let line_len = line_len.max(from.len() / lines.max(1)).max(1);
    let blocks = Pieces::within(lines, 1, TASK_FLOATS / line_len);
    let shares = (line_len / TASK_FLOATS).min(rayon::current_num_threads() / blocks.count());
    let shares = Pieces::new(channels, LINE, shares);
    tasks::for_each([blocks.count(), shares.count()], &|[block, share]| {
        let own = shares.get(share);
        let most = |terms: &[Vec<Term>]| terms.iter().map(Vec::len).max().unwrap_or(0);
        let mut pixels = vec![
            Pixel {
                offset: 0,
                place: 0.0,
                divisor: 0.0
            };
            most(rows) * most(columns)
        ];
        with_simd!(isa, |simd| simd.compile(
            #[inline(always)]
            || {
                for line in blocks.get(block) {
                    let (image, y) = (line / rows.len(), line % rows.len());
                    for (x, across) in columns.iter().enumerate() {
                        let mut count = 0;
                        for down in &rows[y] {
                            for across in across {
                                let index = down.index * from_width + across.index;
                                pixels[count] = Pixel {
                                    offset: (image * from_height * from_width + index) * channels,
                                    place: f32::from_bits(index as u32),
                                    divisor: (down.divisor * across.divisor) as u32 as f32,
                                };
                                count += 1;
                            }
                        }
                        let cell = Cell {
                            from: from.as_ptr(),
                            pixels: &pixels[..count],
                            offset: (line * columns.len() + x) * channels,
                            place: f32::from_bits((y * columns.len() + x) as u32),
                            channel: own.start,
                            lanes: None,
                        };
                        // SAFETY: each task has its own lines and channels of the result.
                        unsafe { write_pixel(simd, cell, own.len(), reduce) };
                    }
                }
            }
        ));
    });
}

/// # Safety
/// As for [`Reduce::write`], for so many `channels` from those of `first` on.
#[inline(always)]
unsafe fn write_pixel<S: Simd, E: Element>(
    simd: S,
    first: Cell<E>,
    channels: usize,
    reduce: &impl Reduce<E>,
) {
    for_vectors!(S, channels, |offset, lanes| {
        let channel = first.channel + offset;
        // SAFETY: the vector lies within those channels.
        unsafe {
            reduce.write(
                simd,
                Cell {
                    channel,
                    lanes,
                    ..first
                },
            )
        };
    });
}

//! The right factor of a product, packed as `[panel][depth][width]`.
//!
//! Each panel is one register tile wide but the last, which is rounded up to whole vectors.

use std::ops::Range;

use crate::Isa;
use crate::isa::with_simd;
use crate::simd::{LINE, Simd};

/// Floats in the panels of a `depth × columns` matrix.
pub(crate) fn panels_len(isa: Isa, depth: usize, columns: usize) -> usize {
    depth * columns.next_multiple_of(isa.lanes())
}

/// The columns of each panel, and the floats in one of its rows.
pub(crate) fn panels(isa: Isa, columns: usize) -> impl Iterator<Item = (Range<usize>, usize)> {
    let (full, lanes) = (isa.panel_width(), isa.lanes());
    (0..columns).step_by(full).map(move |first| {
        let columns = first..columns.min(first + full);
        (columns.clone(), columns.len().next_multiple_of(lanes))
    })
}

/// Where the vector at `column` of `row` lies in the panels of a `depth × columns` matrix.
#[inline(always)]
pub(crate) fn panel_offset<S: Simd>(
    [depth, columns]: [usize; 2],
    row: usize,
    column: usize,
) -> usize {
    let full = S::LANES * S::PANEL_VECTORS;
    let first = column / full * full;
    let width = (columns - first).next_multiple_of(S::LANES).min(full);
    first * depth + row * width + column - first
}

/// Packs the `depth × columns` matrix whose rows lie `stride` apart in `matrix`.
pub(crate) fn pack(isa: Isa, matrix: &[f32], stride: usize, size: [usize; 2], panels: &mut [f32]) {
    pack_rows(isa, (matrix, stride), 0..size[0], size, panels);
}

/// Packs some `rows` of a matrix of `size`, from the first of them in `from`.
pub(crate) fn pack_rows(
    isa: Isa,
    from: (&[f32], usize),
    rows: Range<usize>,
    size: [usize; 2],
    to: &mut [f32],
) {
    with_simd!(isa, |simd| pack_with(simd, from, rows, size, to));
}

fn pack_with<S: Simd>(
    simd: S,
    (matrix, stride): (&[f32], usize),
    rows: Range<usize>,
    size: [usize; 2],
    to: &mut [f32],
) {
    let [depth, columns] = size;
    simd.compile(
        #[inline(always)]
        || {
            let full = S::LANES * S::PANEL_VECTORS;
            for (index, row) in rows.enumerate() {
                let runs = matrix[index * stride..][..columns].chunks_exact(full);
                let rest = runs.remainder();
                for (panel, run) in runs.enumerate() {
                    to[(panel * depth + row) * full..][..full].copy_from_slice(run);
                }
                if !rest.is_empty() {
                    let to = &mut to[panel_offset::<S>(size, row, columns - rest.len())..];
                    to[..rest.len()].copy_from_slice(rest);
                    to[rest.len()..rest.len().next_multiple_of(S::LANES)].fill(0.0);
                }
            }
        },
    );
}

/// [`pack_rows`], where `from` holds the matrix transposed.
pub(crate) fn pack_columns(
    isa: Isa,
    (from, stride): (&[f32], usize),
    rows: Range<usize>,
    [depth, columns]: [usize; 2],
    to: &mut [f32],
) {
    for (columns, width) in panels(isa, columns) {
        let to = &mut to[columns.start * depth + rows.start * width..][..rows.len() * width];
        if columns.len() < width {
            to.fill(0.0);
        }
        let from = (&from[columns.start * stride..], stride);
        transpose(from, [columns.len(), rows.len()], (to, width));
    }
}

/// Writes the columns of a `height × width` matrix as rows. Each matrix comes with its stride.
pub(crate) fn transpose(
    (from, stride): (&[f32], usize),
    [height, width]: [usize; 2],
    (to, to_stride): (&mut [f32], usize),
) {
    let [tall, wide] = [height, width].map(|len| len / 4 * 4);
    // Strides tend to be powers of two, so only a few rows stay in the L1 cache together.
    for band in (0..tall).step_by(LINE) {
        for left in (0..wide).step_by(LINE) {
            for y in (band..tall.min(band + LINE)).step_by(4) {
                for x in (left..wide.min(left + LINE)).step_by(4) {
                    let from = &from[y * stride + x..][..3 * stride + 4];
                    let to = &mut to[x * to_stride + y..][..3 * to_stride + 4];
                    // SAFETY: both slices reach to the end of a fourth row.
                    unsafe {
                        let row =
                            |y: usize| from.as_ptr().add(y * stride).cast::<[f32; 4]>().read();
                        let columns = transposed([row(0), row(1), row(2), row(3)]);
                        for x in 0..4 {
                            to.as_mut_ptr()
                                .add(x * to_stride)
                                .cast::<[f32; 4]>()
                                .write(columns[x]);
                        }
                    }
                }
            }
        }
    }
    for y in 0..height {
        for x in if y < tall { wide } else { 0 }..width {
            to[x * to_stride + y] = from[y * stride + x];
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn transposed(rows: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
    use std::arch::x86_64::{__m128, _MM_TRANSPOSE4_PS};
    let [mut a, mut b, mut c, mut d]: [__m128; 4] = pulp::cast(rows);
    // SAFETY: SSE is part of x86-64.
    unsafe { _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d) };
    pulp::cast([a, b, c, d])
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn transposed(rows: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
    std::array::from_fn(|x| rows.map(|row| row[x]))
}

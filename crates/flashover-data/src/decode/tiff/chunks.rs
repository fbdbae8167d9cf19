//! Putting a TIFF's strips or tiles together.

use std::ops::Range;

use super::compression::{Compression, Shape};
use super::layout::{Layout, Model, Number};
use super::{cut_short, damaged, tag, unsupported};
use crate::Result;
use crate::decode::check_size;
use crate::decode::directory::Directory;

/// GDAL leaves out tiles that are blank, and gives them this place.
const BLANK: Range<usize> = 0..0;

pub(super) struct Chunks {
    /// A chunk's width and height. Those at the edges reach past the image.
    size: [usize; 2],
    /// How many there are across and down.
    grid: [usize; 2],
    /// Whether each sample of a pixel has chunks of its own.
    is_planar: bool,
    /// Where each lies in the file.
    places: Vec<Range<usize>>,
    compression: Compression,
    predictor: Predictor,
    /// The pixels, across and down, that share their chroma.
    subsampling: [usize; 2],
}

/// What was done to a row so that it compresses better.
#[derive(Clone, Copy, PartialEq)]
enum Predictor {
    None,
    /// Each sample is its difference from the pixel before.
    Horizontal,
    /// The floats' highest bytes come first, then the next, and each byte is a difference.
    Float,
}

impl Chunks {
    pub fn of(tags: &Directory<'_>, layout: &Layout) -> Result<Self> {
        let [width, height] = layout.size;
        let size = match [tag::TILE_WIDTH, tag::TILE_HEIGHT].map(|tag| tags.number(tag)) {
            [Some(width), Some(height)] => [width, height],
            _ => {
                let rows = tags.number(tag::ROWS_PER_STRIP).filter(|&rows| rows > 0);
                [width, rows.unwrap_or(height).min(height)]
            }
        };
        // The padding and the further bands have to be decompressed too.
        let pixel_words = (layout.samples * layout.sample_len()).div_ceil(16);
        let padded = [size[0].max(width), size[1].max(height)];
        let claim = [padded[0].saturating_mul(pixel_words), padded[1]];
        if size.contains(&0) || check_size(claim, tags.file.len()).is_err() {
            return Err(unsupported(
                "with so large tiles or so many bands for its size",
            ));
        }
        let grid = [width.div_ceil(size[0]), height.div_ceil(size[1])];
        let is_planar = layout.samples > 1 && tags.number(tag::PLANAR_CONFIGURATION) == Some(2);
        let count = grid[0] * grid[1] * if is_planar { layout.samples } else { 1 };
        let compression = Compression::of(tags, layout)?;
        let places = places(tags, count, compression);
        // Equal tiles may share their bytes, but a file is not read over and over.
        let total: u64 = places.iter().map(|place| place.len() as u64).sum();
        let most = tags.file.len() as u64 + 16 * (claim[0] * claim[1]) as u64;
        if places.len() < count || (compression != Compression::None && total > most) {
            return Err(damaged("strips or tiles"));
        }
        let predictor = predictor(tags, layout, compression)?;
        let subsampling = match tags.numbers(tag::YCBCR_SUBSAMPLING, 2)[..] {
            _ if layout.model != Model::YCbCr => [1, 1],
            _ if compression == Compression::Jpeg && !is_planar => [1, 1],
            [across @ 1..=4, down @ 1..=4] => [across, down],
            _ => [2, 2],
        };
        if subsampling != [1, 1]
            && (is_planar || layout.samples > 3 || predictor != Predictor::None)
        {
            return Err(unsupported(
                "of subsampled YCbCr with planes, alpha or a predictor",
            ));
        }
        Ok(Self {
            size,
            grid,
            is_planar,
            places,
            compression,
            predictor,
            subsampling,
        })
    }

    /// The kept samples as `[row][column][sample]`, each in whole little-endian bytes.
    pub fn read(&self, tags: &Directory<'_>, layout: &Layout) -> Result<Vec<u8>> {
        let ([width, height], len) = (layout.size, layout.sample_len());
        let pixel_len = layout.kept.len() * len;
        let mut image = vec![0; width * height * pixel_len];
        // Each plane that is read, with the places of its kept samples in it and in the image.
        let kept = layout.kept.iter().copied().zip(0..);
        let (samples, planes) = if self.is_planar {
            (1, kept.map(|(plane, to)| (plane, vec![(0, to)])).collect())
        } else {
            (layout.samples, vec![(0, kept.collect::<Vec<_>>())])
        };
        let per_plane = self.grid[0] * self.grid[1];
        for (plane, places) in planes {
            for number in 0..per_plane {
                let left = number % self.grid[0] * self.size[0];
                let top = number / self.grid[0] * self.size[1];
                let shape = Shape {
                    width: self.size[0],
                    rows: self.size[1].min(height - top),
                    full_rows: self.size[1],
                    samples,
                    bits: layout.bits,
                };
                let chunk = self.chunk(plane * per_plane + number, shape, tags, layout)?;
                let columns = self.size[0].min(width - left);
                for (row, y) in chunk.chunks_exact(shape.width * samples * len).zip(top..) {
                    let target =
                        &mut image[(y * width + left) * pixel_len..][..columns * pixel_len];
                    if samples == layout.kept.len() {
                        target.copy_from_slice(&row[..target.len()]);
                        continue;
                    }
                    let pixels = target.chunks_exact_mut(pixel_len);
                    for (pixel, stored) in pixels.zip(row.chunks_exact(samples * len)) {
                        for (from, to) in &places {
                            pixel[to * len..][..len].copy_from_slice(&stored[from * len..][..len]);
                        }
                    }
                }
            }
        }
        Ok(image)
    }

    /// One chunk's samples, each in whole little-endian bytes.
    fn chunk(
        &self,
        index: usize,
        shape: Shape,
        tags: &Directory<'_>,
        layout: &Layout,
    ) -> Result<Vec<u8>> {
        let (len, place) = (layout.sample_len(), self.places[index].clone());
        if place == BLANK {
            return Ok(vec![0; shape.width * shape.rows * shape.samples * len]);
        }
        let data = tags.file.get(place).ok_or_else(cut_short)?;
        if self.subsampling != [1, 1] {
            return self.subsampled_chunk(data, shape, tags);
        }
        let mut bytes = self.compression.expand(data, shape, tags)?;
        if !shape.bits.is_multiple_of(8) {
            return Ok(unpack(&bytes, shape));
        }
        if tags.is_big_endian && len > 1 && self.predictor != Predictor::Float {
            bytes.chunks_exact_mut(len).for_each(<[u8]>::reverse);
        }
        for row in bytes.chunks_exact_mut(shape.row_len()) {
            match (self.predictor, len) {
                (Predictor::None, _) => {}
                (Predictor::Horizontal, 1) => add_up::<1>(row, shape.samples),
                (Predictor::Horizontal, 2) => add_up::<2>(row, shape.samples),
                (Predictor::Horizontal, 4) => add_up::<4>(row, shape.samples),
                (Predictor::Horizontal, _) => add_up::<8>(row, shape.samples),
                (Predictor::Float, _) => {
                    add_up::<1>(row, shape.samples);
                    let (sorted, count) = (row.to_vec(), row.len() / len);
                    for (place, byte) in row.iter_mut().enumerate() {
                        *byte = sorted[(len - 1 - place % len) * count + place / len];
                    }
                }
            }
        }
        Ok(bytes)
    }

    /// Subsampled YCbCr is stored in blocks: each pixel's luma, and then the chroma of them all.
    fn subsampled_chunk(&self, data: &[u8], shape: Shape, tags: &Directory<'_>) -> Result<Vec<u8>> {
        let [across, down] = self.subsampling;
        let blocks = Shape {
            width: shape.width.div_ceil(across),
            rows: shape.rows.div_ceil(down),
            samples: across * down + 2,
            ..shape
        };
        let bytes = self.compression.expand(data, blocks, tags)?;
        let pixels = (0..shape.rows).flat_map(|y| (0..shape.width).map(move |x| (x, y)));
        let pixels = pixels.flat_map(|(x, y)| {
            let block = &bytes[(y / down * blocks.width + x / across) * blocks.samples..];
            let (luma, chroma) = block.split_at(across * down);
            [luma[y % down * across + x % across], chroma[0], chroma[1]]
        });
        Ok(pixels.collect())
    }
}

/// Where the chunks lie in the file, up to `count` of them.
fn places(tags: &Directory<'_>, count: usize, compression: Compression) -> Vec<Range<usize>> {
    // Some writers list tiles under the tags of strips.
    let list = |of_tiles, of_strips| match tags.numbers(of_tiles, count) {
        list if list.is_empty() => tags.numbers(of_strips, count),
        list => list,
    };
    let mut lens = list(tag::TILE_BYTE_COUNTS, tag::STRIP_BYTE_COUNTS).into_iter();
    let end = tags.file.len();
    let place = |offset: usize| match (offset, lens.next()) {
        (0, Some(0)) => BLANK,
        (_, Some(len @ 1..)) if compression != Compression::None => {
            offset..offset.saturating_add(len).min(end)
        }
        // Uncompressed data needs no length, and some writers get it wrong.
        _ => offset..end,
    };
    let offsets = list(tag::TILE_OFFSETS, tag::STRIP_OFFSETS);
    offsets.into_iter().map(place).collect()
}

fn predictor(tags: &Directory<'_>, layout: &Layout, compression: Compression) -> Result<Predictor> {
    match tags.number(tag::PREDICTOR) {
        // As in libtiff, the tag means nothing under another compression.
        _ if !matches!(compression, Compression::Lzw | Compression::Deflate) => Ok(Predictor::None),
        None | Some(1) => Ok(Predictor::None),
        Some(2) if layout.bits.is_multiple_of(8) => Ok(Predictor::Horizontal),
        Some(3) if layout.number == Number::Float => Ok(Predictor::Float),
        Some(_) => Err(unsupported("whose predictor does not suit its samples")),
    }
}

/// Turns differences between pixels into values, for little-endian samples of `LEN` bytes.
fn add_up<const LEN: usize>(row: &mut [u8], samples: usize) {
    let row = row.as_chunks_mut::<LEN>().0;
    for first in 0..samples {
        let mut sum = 0u64;
        for sample in row[first..].iter_mut().step_by(samples) {
            let mut wide = [0; 8];
            wide[..LEN].copy_from_slice(sample);
            sum = sum.wrapping_add(u64::from_le_bytes(wide));
            sample.copy_from_slice(&sum.to_le_bytes()[..LEN]);
        }
    }
}

/// Samples that do not fill their bytes are packed from the highest bit down, row by row.
fn unpack(packed: &[u8], shape: Shape) -> Vec<u8> {
    let (count, len) = (shape.width * shape.samples, shape.bits.div_ceil(8));
    let mut unpacked = Vec::with_capacity(shape.rows * count * len);
    for row in packed.chunks_exact(shape.row_len()) {
        let (mut bytes, mut window, mut held) = (row.iter(), 0u32, 0);
        for _ in 0..count {
            while held < shape.bits {
                window = window << 8 | u32::from(bytes.next().copied().unwrap_or(0));
                held += 8;
            }
            held -= shape.bits;
            let [low, high, ..] = (window >> held & ((1 << shape.bits) - 1)).to_le_bytes();
            unpacked.push(low);
            if len == 2 {
                unpacked.push(high);
            }
        }
    }
    unpacked
}

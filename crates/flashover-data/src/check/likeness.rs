//! Finding resized and recompressed copies, by their thumbnails.

use crate::{Interpolation, LazyImage, Rect, Result};

const SIDE: usize = 16;
/// The side of the coarse grid that rules most pairs out.
const COARSE: usize = 4;
/// Copies differ by less than this share of their contrast, and than so many levels of 255. Both
/// are root mean squares.
const MAX_RELATIVE_DIFFERENCE: f32 = 0.1;
const MAX_DIFFERENCE: f32 = 5.0;

pub(super) struct Thumbnail {
    /// The whole image, squeezed into a square.
    pixels: Box<[u8]>,
    coarse: [f32; COARSE * COARSE],
    mean: f32,
    /// The largest root mean square difference from a copy's thumbnail.
    tolerance: f32,
}

fn mean(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let count = values.len() as f32;
    values.sum::<f32>() / count
}

impl Thumbnail {
    pub fn of(image: LazyImage) -> Result<Self> {
        let whole = Rect::whole([image.width(), image.height()]);
        let small = image.resized_crop(whole, [SIDE; 2], Interpolation::Bilinear)?;
        let (mut coarse, block) = ([0.0; COARSE * COARSE], SIDE / COARSE);
        let greys = Vec::from_iter(
            small
                .rgb()
                .iter()
                .map(|it| mean(it.iter().map(|&it| it.into()))),
        );
        for (at, grey) in greys.iter().enumerate() {
            coarse[at / SIDE / block * COARSE + at % SIDE / block] += grey / (block * block) as f32;
        }
        let level = mean(greys.iter().copied());
        let contrast = mean(greys.iter().map(|it| (it - level).powi(2))).sqrt();
        Ok(Self {
            pixels: small.into_pixels().into(),
            coarse,
            mean: level,
            tolerance: (MAX_RELATIVE_DIFFERENCE * contrast).min(MAX_DIFFERENCE),
        })
    }

    /// Averaging never widens a distance, so the coarse one rules out no copy.
    fn is_like(&self, other: &Self) -> bool {
        let limit = self.tolerance.min(other.tolerance).powi(2);
        let coarse = self.coarse.iter().zip(&other.coarse);
        let fine = self.pixels.iter().zip(&other.pixels);
        mean(coarse.map(|(a, b)| (a - b).powi(2))) < limit
            && mean(fine.map(|(&a, &b)| f32::from(a.abs_diff(b)).powi(2))) < limit
    }
}

/// For each of `thumbnails`, the first earlier one that it is a copy of.
pub(super) fn originals(thumbnails: &[&Thumbnail]) -> Vec<Option<usize>> {
    let mut order: Vec<_> = (0..thumbnails.len()).collect();
    order.sort_by(|&a, &b| thumbnails[a].mean.total_cmp(&thumbnails[b].mean));
    let original = |(place, own): (usize, &&Thumbnail)| {
        let edge = |level| order.partition_point(|&it| thumbnails[it].mean < level);
        let near = &order[edge(own.mean - own.tolerance)..edge(own.mean + own.tolerance)];
        let is_earlier_copy =
            |best: usize, other: usize| other < best && own.is_like(thumbnails[other]);
        let first = near.iter().fold(
            place,
            |best, &it| if is_earlier_copy(best, it) { it } else { best },
        );
        (first < place).then_some(first)
    };
    thumbnails.iter().enumerate().map(original).collect()
}

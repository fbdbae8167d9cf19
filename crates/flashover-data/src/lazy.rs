//! An image of which only the wanted part is decoded.

use std::ops::Range;

use crate::resize::{Filter, resize};
use crate::{Error, Image, Interpolation, Rect, Result};

/// The most pixels that an image may have: more than a 400-megapixel multi-shot camera gives.
pub(crate) const MAX_PIXELS: usize = 500_000_000;

/// Where an upright image's pixels come from.
///
/// At *level* `n` the image is 2ⁿ times smaller, rounded up. A region is always exactly that part
/// of its whole level, which is what lets a cache hold whole levels.
pub(crate) trait Source {
    fn size(&self) -> [usize; 2];

    /// The last level that it offers.
    fn max_level(&self) -> usize {
        0
    }

    fn region(&self, rect: Rect, level: usize) -> Result<Image>;
}

pub(crate) fn size_at(size: [usize; 2], level: usize) -> [usize; 2] {
    size.map(|side| side.div_ceil(1 << level))
}

impl Source for Image {
    fn size(&self) -> [usize; 2] {
        Image::size(self)
    }

    fn region(&self, rect: Rect, _: usize) -> Result<Image> {
        Ok(self.crop(rect))
    }
}

/// An image that is not decoded yet, so that a transform can ask for only the part it keeps.
#[derive(Clone, Copy)]
pub struct LazyImage<'a>(pub(crate) &'a dyn Source);

impl<'a> From<&'a Image> for LazyImage<'a> {
    fn from(image: &'a Image) -> Self {
        Self(image)
    }
}

impl LazyImage<'_> {
    /// The number of columns.
    pub fn width(&self) -> usize {
        self.0.size()[0]
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.0.size()[1]
    }

    /// The whole image.
    pub fn decode(&self) -> Result<Image> {
        self.0.region(Rect::whole(self.0.size()), 0)
    }

    /// Cuts out `rect` and resizes it to `[width, height]`.
    ///
    /// A JPEG is decoded at a half, a quarter or an eighth of its size where that still leaves
    /// twice the wanted resolution. Otherwise the bytes are those that Pillow gives.
    pub fn resized_crop(&self, rect: Rect, size: [usize; 2], kind: Interpolation) -> Result<Image> {
        check_size(size)?;
        let [width, height] = self.0.size();
        let fits = |start: usize, len: usize, side| len > 0 && start.saturating_add(len) <= side;
        if !fits(rect.left, rect.width, width) || !fits(rect.top, rect.height, height) {
            let cause = format!("{rect:?} is no part of an image of {width}×{height} pixels");
            return Err(Error::bad_input(cause));
        }
        let shrink = (rect.width / size[0]).min(rect.height / size[1]);
        let level = ((shrink / 2).max(1).ilog2() as usize).min(self.0.max_level());
        let nearest = |edge: usize| (edge + (1 << level) / 2) >> level;
        let [left, top] = [rect.left, rect.top].map(nearest);
        let (width, height) = (nearest(rect.right()) - left, nearest(rect.bottom()) - top);
        let region = self.0.region(
            Rect {
                left,
                top,
                width,
                height,
            },
            level,
        )?;
        let across = Filter::new(width, size[0], 0..size[0], kind);
        let down = Filter::new(height, size[1], 0..size[1], kind);
        Ok(resize(region, &across, &down))
    }

    /// The part `window` of the image once it is resized to `size`, exactly as Pillow gives it.
    pub(crate) fn cropped_resize(
        &self,
        size: [usize; 2],
        window: [Range<usize>; 2],
        kind: Interpolation,
    ) -> Result<Image> {
        let [columns, rows] = window;
        let across = Filter::new(self.width(), size[0], columns, kind);
        let down = Filter::new(self.height(), size[1], rows, kind);
        let (columns, rows) = (across.span(), down.span());
        let rect = Rect {
            left: columns.start,
            top: rows.start,
            width: columns.len(),
            height: rows.len(),
        };
        Ok(resize(self.0.region(rect, 0)?, &across, &down))
    }
}

/// Refuses a size that a transform was asked for, if no image can have it.
pub(crate) fn check_size([width, height]: [usize; 2]) -> Result<()> {
    if (1..=MAX_PIXELS).contains(&width.saturating_mul(height)) {
        return Ok(());
    }
    Err(Error::bad_input(format!(
        "an image cannot be made {width}×{height}: it has from 1 to {MAX_PIXELS} pixels"
    )))
}

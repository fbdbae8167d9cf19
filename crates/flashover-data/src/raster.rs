//! Pixels in memory.

use std::fmt;
use std::path::Path;

use crate::decode::with_file;
use crate::{Decoding, Error, LazyImage, Result};

/// An RGB image with at least one pixel: three bytes a pixel, row after row.
#[derive(Clone, PartialEq, Eq)]
pub struct Image {
    width: usize,
    height: usize,
    pixels: Vec<u8>,
}

/// A part of an image, in pixels from its top left corner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rect {
    /// The first column.
    pub left: usize,
    /// The first row.
    pub top: usize,
    /// The number of columns.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
}

impl Rect {
    pub(crate) fn whole([width, height]: [usize; 2]) -> Self {
        Self {
            left: 0,
            top: 0,
            width,
            height,
        }
    }

    pub(crate) fn right(self) -> usize {
        self.left + self.width
    }

    pub(crate) fn bottom(self) -> usize {
        self.top + self.height
    }
}

impl Image {
    /// Wraps `pixels`, which holds `width × height × 3` bytes.
    pub fn new(width: usize, height: usize, pixels: Vec<u8>) -> Result<Self> {
        let len = pixels.len();
        if len == 0 || width.saturating_mul(height).saturating_mul(3) != len {
            let cause = format!("{len} bytes are not an RGB image of {width}×{height} pixels");
            return Err(Error::bad_input(cause));
        }
        Ok(Self {
            width,
            height,
            pixels,
        })
    }

    /// Decodes an image file, upright and in RGB, by the default [`Decoding`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, Decoding::default())
    }

    /// Decodes an image file to RGB, by the rules of `decoding`.
    pub fn open_with(path: impl AsRef<Path>, decoding: Decoding) -> Result<Self> {
        with_file(path.as_ref(), decoding, |file| LazyImage(file).decode())
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.height
    }

    /// The bytes, as `[height][width][3]`.
    pub fn pixels(&self) -> &[u8] {
        &self.pixels
    }

    /// The bytes, to change in place.
    pub fn pixels_mut(&mut self) -> &mut [u8] {
        &mut self.pixels
    }

    pub(crate) fn black([width, height]: [usize; 2]) -> Self {
        let pixels = vec![0; width * height * 3];
        Self {
            width,
            height,
            pixels,
        }
    }

    pub(crate) fn size(&self) -> [usize; 2] {
        [self.width, self.height]
    }

    pub(crate) fn into_pixels(self) -> Vec<u8> {
        self.pixels
    }

    pub(crate) fn rgb(&self) -> &[[u8; 3]] {
        self.pixels.as_chunks().0
    }

    pub(crate) fn rgb_mut(&mut self) -> &mut [[u8; 3]] {
        self.pixels.as_chunks_mut().0
    }

    pub(crate) fn rows(&self, rect: Rect) -> impl Iterator<Item = &[[u8; 3]]> {
        let rows = self.rgb().chunks_exact(self.width).skip(rect.top);
        rows.take(rect.height)
            .map(move |row| &row[rect.left..rect.right()])
    }

    pub(crate) fn rows_mut(&mut self, rect: Rect) -> impl Iterator<Item = &mut [[u8; 3]]> {
        let width = self.width;
        let rows = self.rgb_mut().chunks_exact_mut(width).skip(rect.top);
        rows.take(rect.height)
            .map(move |row| &mut row[rect.left..rect.right()])
    }

    /// Swaps left and right.
    pub(crate) fn mirror(&mut self) {
        (self.rows_mut(Rect::whole(self.size()))).for_each(<[_]>::reverse);
    }

    pub(crate) fn crop(&self, rect: Rect) -> Self {
        let mut pixels = Vec::with_capacity(rect.width * rect.height * 3);
        for row in self.rows(rect) {
            pixels.extend_from_slice(row.as_flattened());
        }
        Self {
            width: rect.width,
            height: rect.height,
            pixels,
        }
    }

    /// Copies `rect` of `from` so that its corner lands on `[left, top]`.
    pub(crate) fn paste(&mut self, from: &Image, rect: Rect, [left, top]: [usize; 2]) {
        for (to, from) in self
            .rows_mut(Rect { left, top, ..rect })
            .zip(from.rows(rect))
        {
            to.copy_from_slice(from);
        }
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image of {}×{} pixels", self.width, self.height)
    }
}

//! The first page of a TIFF or a BigTIFF (TIFF 6.0, and Adobe's technical notes on it).
//!
//! The `tiff` crate reads no palettes, packed depths, reversed bits or Group 3 faxes, and gives
//! wrong pixels for extra bands under a predictor. So the container is read here, and only the
//! compressions come from libraries.
//!
//! A *chunk* is a strip or a tile: a rectangle of one channel or of all, compressed on its own.

mod chunks;
mod color;
mod compression;
mod fax;
mod layout;

use std::fs::File;

use image::metadata::Orientation;

use super::directory::Directory;
use super::samples::Samples;
use super::{Extent, metadata};
use crate::{Error, Result};
use chunks::Chunks;
use layout::Layout;

/// The numbers of the tags.
mod tag {
    pub const WIDTH: u16 = 256;
    pub const HEIGHT: u16 = 257;
    pub const BITS_PER_SAMPLE: u16 = 258;
    pub const COMPRESSION: u16 = 259;
    pub const PHOTOMETRIC: u16 = 262;
    pub const FILL_ORDER: u16 = 266;
    pub const STRIP_OFFSETS: u16 = 273;
    pub const SAMPLES_PER_PIXEL: u16 = 277;
    pub const ROWS_PER_STRIP: u16 = 278;
    pub const STRIP_BYTE_COUNTS: u16 = 279;
    pub const PLANAR_CONFIGURATION: u16 = 284;
    pub const T4_OPTIONS: u16 = 292;
    pub const PREDICTOR: u16 = 317;
    pub const COLOR_MAP: u16 = 320;
    pub const TILE_WIDTH: u16 = 322;
    pub const TILE_HEIGHT: u16 = 323;
    pub const TILE_OFFSETS: u16 = 324;
    pub const TILE_BYTE_COUNTS: u16 = 325;
    pub const EXTRA_SAMPLES: u16 = 338;
    pub const SAMPLE_FORMAT: u16 = 339;
    pub const JPEG_TABLES: u16 = 347;
    pub const YCBCR_COEFFICIENTS: u16 = 529;
    pub const YCBCR_SUBSAMPLING: u16 = 530;
    pub const REFERENCE_BLACK_WHITE: u16 = 532;
    pub const GDAL_NO_DATA: u16 = 42113;
}

pub(super) struct Tiff<'a> {
    tags: Directory<'a>,
    layout: Layout,
    chunks: Chunks,
}

impl<'a> Tiff<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let tags = Directory::first(bytes).ok_or_else(cut_short)?;
        let layout = Layout::of(&tags)?;
        super::check_size(layout.size, bytes.len())?;
        let chunks = Chunks::of(&tags, &layout)?;
        Ok(Self {
            tags,
            layout,
            chunks,
        })
    }

    pub fn size(&self) -> [usize; 2] {
        self.layout.size
    }

    pub fn orientation(&self) -> Orientation {
        metadata::of_tiff(&self.tags)
    }

    pub fn decode(&self) -> Result<Samples> {
        let stored = self.chunks.read(&self.tags, &self.layout)?;
        color::interpret(stored, &self.tags, &self.layout)
    }
}

/// What the values can reach, by the tags alone. `None` unless the image is deep.
pub(super) fn bounds(file: &File) -> Option<Extent> {
    Layout::of(&Directory::first(file)?).ok()?.bounds()
}

fn cut_short() -> Error {
    Error::bad_image("the TIFF is cut short")
}

fn damaged(part: &str) -> Error {
    Error::bad_image(format!("the TIFF's {part} are damaged or missing"))
}

/// `feature` completes "a TIFF …".
fn unsupported(feature: impl std::fmt::Display) -> Error {
    Error::bad_image(format!("a TIFF {feature} is not supported"))
        .help("convert it to PNG, for example with `magick IN.tif OUT.png`")
}

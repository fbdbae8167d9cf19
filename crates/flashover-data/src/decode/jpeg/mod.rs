//! Decoding a JPEG. Of a baseline one, that can be a part, at full or reduced size.
//!
//! That is most of a loader's speed: blocks below the part are never read, and those beside and
//! above it are only stepped over. At full size the bytes are those of libjpeg-turbo, and so of
//! Pillow. Progressive, CMYK and other rare kinds are decoded whole.
//!
//! An *MCU* is the few blocks of each component that cover the same pixels.

mod color;
mod header;
mod huffman;
mod idct;
mod scan;
mod scans;
mod standard;

use std::cell::RefCell;

use image::metadata::Orientation;

use super::metadata;
use super::samples::{Samples, Values, cmyk_to_rgb, map_pixels};
use crate::lazy::size_at;
use crate::{Error, Image, Rect, Result};
pub(super) use color::ycbcr_to_rgb;
use header::Header;
use idct::Plane;
use scan::Scan;

/// A block of 8×8 pixels can shrink to one.
pub(super) const MAX_LEVEL: usize = 3;

#[derive(Default)]
struct Scratch {
    scan: Scan,
    planes: [Plane; 3],
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// A Huffman-coded JPEG of 8 bits.
pub(super) struct Jpeg<'a>(Header<'a>);

impl<'a> Jpeg<'a> {
    /// Refuses a JPEG of another kind, and one that is too large or cut short.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = Header::parse(bytes)?;
        let has_end = memchr::memmem::rfind(header.scan, &[0xff, header::END]).is_some();
        if !header.is_baseline() {
            return has_end.then_some(Self(header)).ok_or_else(cut_short);
        }
        let [columns, rows] = header.mcus();
        // A block takes two bits or more, so a tiny file cannot make us decode a huge image.
        let has_enough = 4 * header.scan.len() >= columns * rows;
        let jpeg = Self(header);
        // Some cameras leave out only the end marker.
        if has_enough && (has_end || jpeg.spare_bytes().is_some_and(|spare| spare < 8)) {
            Ok(jpeg)
        } else {
            Err(cut_short())
        }
    }

    pub fn size(&self) -> [usize; 2] {
        self.0.size
    }

    pub fn channels(&self) -> usize {
        self.0.components.len()
    }

    pub fn orientation(&self) -> Orientation {
        metadata::orientation(self.0.exif, self.0.xmp)
    }

    /// Whether it is grey or YCbCr in one scan, so that a part of it can be decoded.
    pub fn is_baseline(&self) -> bool {
        self.0.is_baseline()
    }

    /// The whole image as `[row][column][component]`, in the colours that it is stored in.
    pub fn components(&self) -> Result<Vec<u8>> {
        self.whole(false)
    }

    /// The whole image, in grey or RGB.
    pub fn samples(&self) -> Result<Samples> {
        let is_ycbcr = self.0.is_ycbcr();
        let values = self.whole(is_ycbcr)?;
        // Adobe stores inks inverted. In its YCCK, what comes out as RGB is the inks themselves.
        let to_rgb = |[cyan, magenta, yellow, black]: [u8; 4]| match is_ycbcr {
            true => cmyk_to_rgb([cyan, magenta, yellow, !black]),
            false => cmyk_to_rgb([!cyan, !magenta, !yellow, !black]),
        };
        let (channels, values) = match self.channels() {
            2 => {
                return Err(Error::bad_image(
                    "a JPEG of two channels has no known colours",
                ));
            }
            4 => (3, map_pixels(&values, to_rgb)),
            channels => (channels, values),
        };
        Ok(Samples::new(self.size(), channels, Values::Bytes(values)))
    }

    fn whole(&self, is_ycbcr: bool) -> Result<Vec<u8>> {
        let planes = scans::decode(self.0.clone())?;
        Ok(color::interleave(&self.0, &planes, is_ycbcr))
    }

    /// Steps through a baseline scan, and counts what is left of it. `None` if it is damaged.
    pub fn spare_bytes(&self) -> Option<usize> {
        SCRATCH.with_borrow_mut(|Scratch { scan, .. }| {
            scan.load(&self.0);
            scan.spare_bytes(&self.0)
        })
    }

    /// The part `rect` of a baseline image at `level`.
    ///
    /// Damage inside the scan gives wrong pixels and no error, as it does in libjpeg. An error
    /// would come and go with the crop.
    pub fn region(&self, rect: Rect, level: usize) -> Image {
        let header = &self.0;
        let size = size_at(header.size, level);
        let block = 8 >> level;
        let spans = [rect.left..rect.right(), rect.top..rect.bottom()];
        let mcus = [0, 1].map(|axis| {
            let blocks = header.components[0].blocks[axis];
            // Subsampled colour is interpolated from one sample further out.
            let margin = blocks - 1;
            let start = spans[axis].start.saturating_sub(margin);
            let end = size[axis].min(spans[axis].end + margin);
            start / (blocks * block)..end.div_ceil(blocks * block)
        });
        SCRATCH.with_borrow_mut(|Scratch { scan, planes }| {
            let planes = &mut planes[..header.components.len()];
            for (plane, component) in planes.iter_mut().zip(&header.components) {
                let blocks = [0, 1].map(|axis| {
                    let blocks = component.blocks[axis];
                    mcus[axis].start * blocks..mcus[axis].end * blocks
                });
                plane.start(blocks, level, header.quantization(component));
            }
            scan.load(header);
            scan.decode(header, mcus, planes);
            color::to_rgb(planes, header.components[0].blocks, size, rect)
        })
    }
}

fn cut_short() -> Error {
    Error::bad_image("the JPEG is cut short")
}

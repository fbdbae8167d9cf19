//! Decoding a part of a baseline JPEG, at full or reduced size.
//!
//! No Rust decoder can do this, and it is most of a loader's speed: blocks below the part are never
//! read, and those beside and above it are only stepped over. At full size the bytes are those of
//! libjpeg-turbo, and so of Pillow. Other kinds of JPEG are rare, and left to the `image` crate.
//!
//! An *MCU* is the few blocks of each component that cover the same pixels.

mod color;
mod header;
mod huffman;
mod idct;
mod scan;

use std::cell::RefCell;

use image::metadata::Orientation;

use crate::lazy::size_at;
use crate::{Error, Image, Rect, Result};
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

/// A grey or YCbCr JPEG with one Huffman-coded scan.
pub(super) struct Baseline<'a>(Header<'a>);

impl<'a> Baseline<'a> {
    /// `None` for a JPEG of another kind. Any kind is refused if it is too large or cut short.
    pub fn parse(bytes: &'a [u8]) -> Result<Option<Self>> {
        let header = Header::parse(bytes)?;
        super::check_claim(header.size, bytes.len())?;
        let has_end = memchr::memmem::rfind(header.scan, &[0xff, header::END]).is_some();
        if !header.is_baseline() {
            return if has_end { Ok(None) } else { Err(cut_short()) };
        }
        let [columns, rows] = header.mcus();
        // A block takes two bits or more, so a tiny file cannot make us decode a huge image.
        let has_enough = 4 * header.scan.len() >= columns * rows;
        let jpeg = Self(header);
        // Some cameras leave out only the end marker.
        if has_enough && (has_end || jpeg.spare_bytes().is_some_and(|spare| spare < 8)) {
            Ok(Some(jpeg))
        } else {
            Err(cut_short())
        }
    }

    pub fn size(&self) -> [usize; 2] {
        self.0.size
    }

    pub fn orientation(&self) -> Orientation {
        let orientation = self.0.exif.and_then(Orientation::from_exif_chunk);
        orientation.unwrap_or(Orientation::NoTransforms)
    }

    /// Steps through the whole scan, and counts what is left of it. `None` if it is damaged.
    pub fn spare_bytes(&self) -> Option<usize> {
        SCRATCH.with_borrow_mut(|Scratch { scan, .. }| {
            scan.load(&self.0);
            scan.spare_bytes(&self.0)
        })
    }

    /// The part `rect` of the image at `level`.
    ///
    /// Damage inside the scan gives wrong pixels and no error, as it does in libjpeg. An error
    /// would come and go with the crop.
    pub fn decode(&self, rect: Rect, level: usize) -> Image {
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

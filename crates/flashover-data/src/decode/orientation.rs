//! Between an image as it is stored and as its EXIF tag says to show it.

use image::metadata::Orientation;
use image::{DynamicImage, RgbImage};

use crate::{Image, Rect, Result};

/// Whether the upright image has the stored one's axes swapped, and whether it runs backwards
/// along the stored columns and rows.
fn moves(orientation: Orientation) -> (bool, [bool; 2]) {
    match orientation {
        Orientation::NoTransforms => (false, [false, false]),
        Orientation::FlipHorizontal => (false, [true, false]),
        Orientation::FlipVertical => (false, [false, true]),
        Orientation::Rotate180 => (false, [true, true]),
        Orientation::Rotate90FlipH => (true, [false, false]),
        Orientation::Rotate90 => (true, [false, true]),
        Orientation::Rotate270 => (true, [true, false]),
        Orientation::Rotate270FlipH => (true, [true, true]),
    }
}

pub(super) fn upright_size([width, height]: [usize; 2], orientation: Orientation) -> [usize; 2] {
    let (swapped, _) = moves(orientation);
    if swapped {
        [height, width]
    } else {
        [width, height]
    }
}

/// Where a part of the upright image lies in the stored one.
pub(super) fn stored_rect(mut rect: Rect, stored: [usize; 2], orientation: Orientation) -> Rect {
    let (swapped, backwards) = moves(orientation);
    if swapped {
        rect = Rect {
            left: rect.top,
            top: rect.left,
            width: rect.height,
            height: rect.width,
        };
    }
    if backwards[0] {
        rect.left = stored[0] - rect.right();
    }
    if backwards[1] {
        rect.top = stored[1] - rect.bottom();
    }
    rect
}

pub(super) fn upright(stored: Image, orientation: Orientation) -> Result<Image> {
    let size = stored.size();
    let buffer = RgbImage::from_raw(size[0] as u32, size[1] as u32, stored.into_pixels());
    let mut image = DynamicImage::from(buffer.expect("an image's bytes fit its size"));
    image.apply_orientation(orientation);
    let [width, height] = upright_size(size, orientation);
    Image::new(width, height, image.into_bytes())
}

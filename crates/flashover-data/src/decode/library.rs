//! PNG, WebP, BMP, GIF and PPM, which the `image` crate decodes.

use std::io::{BufReader, Cursor, ErrorKind, Read};
use std::panic::{UnwindSafe, catch_unwind};

use image::codecs::pnm::PnmDecoder;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};

use super::samples::{Samples, Values};
use crate::{Error, Result};

/// What a decoder may take for profiles and tags, beyond the size of the file.
const METADATA_BYTES: u64 = 64 << 20;

pub(super) fn size(bytes: &[u8], format: ImageFormat) -> Result<[usize; 2]> {
    let (width, height) = guarded(|| Ok(decoder(bytes, format)?.dimensions()))?;
    Ok([width as usize, height as usize])
}

/// Whether the header promises 16 bits. Only PNG and PPM have them.
pub(super) fn is_deep(mut file: impl Read, format: ImageFormat) -> bool {
    match format {
        ImageFormat::Png => {
            // The depth follows the signature, the first chunk's length and name, and the size.
            let mut start = [0; 25];
            file.read_exact(&mut start).is_ok() && start[24] == 16
        }
        ImageFormat::Pnm => PnmDecoder::new(BufReader::new(file))
            .is_ok_and(|decoder| decoder.header().maximal_sample() > 255),
        _ => false,
    }
}

pub(super) fn decode(bytes: &[u8], format: ImageFormat) -> Result<Samples> {
    let image = guarded(|| DynamicImage::from_decoder(decoder(bytes, format)?))?;
    let size = [image.width() as usize, image.height() as usize];
    let channels = image.color().channel_count().into();
    let words = |values| Values::Words(values, [0.0, u16::MAX.into()]);
    let values = match image {
        // Many programs declare a BMP's alpha and leave it empty, so viewers ignore such a one.
        DynamicImage::ImageRgba8(mut image) if format == ImageFormat::Bmp => {
            if image.pixels().all(|pixel| pixel[3] == 0) {
                image.pixels_mut().for_each(|pixel| pixel[3] = 255);
            }
            Values::Bytes(image.into_raw())
        }
        DynamicImage::ImageLuma16(image) => words(image.into_raw()),
        DynamicImage::ImageLumaA16(image) => words(image.into_raw()),
        DynamicImage::ImageRgb16(image) => words(image.into_raw()),
        DynamicImage::ImageRgba16(image) => words(image.into_raw()),
        _ => Values::Bytes(image.into_bytes()),
    };
    Ok(Samples::new(size, channels, values))
}

fn decoder(bytes: &[u8], format: ImageFormat) -> Result<impl ImageDecoder, ImageError> {
    let limits = |pixel_bytes: u64| {
        let mut limits = Limits::no_limits();
        limits.max_alloc = Some(pixel_bytes.saturating_add(METADATA_BYTES + bytes.len() as u64));
        limits
    };
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits(0));
    let mut decoder = reader.into_decoder()?;
    // An animation's frame is held beside its canvas.
    decoder.set_limits(limits(decoder.total_bytes().saturating_mul(3)))?;
    Ok(decoder)
}

/// A decoder that panics on a file has met a bad image like any other.
fn guarded<T>(decode: impl FnOnce() -> Result<T, ImageError> + UnwindSafe) -> Result<T> {
    catch_unwind(decode)
        .map_err(|_| Error::bad_image("its decoder gave up on it"))?
        .map_err(|cause| match cause {
            ImageError::IoError(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
                Error::bad_image("the file is cut short")
            }
            cause => Error::bad_image(cause.to_string().trim_end()),
        })
}

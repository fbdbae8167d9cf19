//! From a file's bytes to upright RGB pixels.

mod format;
mod jpeg;
mod orientation;
mod palette;
mod rules;

use std::borrow::Cow;
use std::cell::Cell;
use std::fs::File;
use std::io::{Cursor, Read};
use std::panic::catch_unwind;
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};

use crate::lazy::{MAX_PIXELS, Source, size_at};
use crate::{Error, Image, Rect, Result};
pub(crate) use format::Format;
pub use rules::{Decoding, ValueRange};

/// Room for the largest image, uncompressed, with four 16-bit channels.
const MAX_BYTES: u64 = 8 * MAX_PIXELS as u64;
/// Pixels that a file may claim however small it is: a blank 4K screen and more.
const FREE_PIXELS: usize = 1 << 24;
/// Each byte allows this many more. A photo has about ten, and a baseline JPEG cannot exceed it.
const PIXELS_A_BYTE: usize = 1024;
/// What a decoder may take for profiles and tags, beyond the size of the file.
const METADATA_BYTES: u64 = 64 << 20;

thread_local! {
    static FILE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Reads the file into a buffer that the thread keeps, and lends it to `use_bytes`.
pub(crate) fn with_bytes<T>(path: &Path, use_bytes: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let unreadable = |cause| Error::reading(path, cause).skippable();
    let file = File::open(path).map_err(unreadable)?;
    let len = file.metadata().map_err(unreadable)?.len();
    if len > MAX_BYTES {
        let cause = format!("it has {len} bytes, and the limit for an image is {MAX_BYTES}");
        return Err(Error::bad_image(cause).in_file(path));
    }
    let mut bytes = FILE.take();
    bytes.clear();
    (bytes.try_reserve(len as usize)).map_err(|cause| unreadable(cause.into()))?;
    file.take(len).read_to_end(&mut bytes).map_err(unreadable)?;
    let result = use_bytes(&bytes);
    FILE.set(bytes);
    result
}

/// Opens the image at `path` and lends it to `use_image`.
pub(crate) fn with_file<T>(
    path: &Path,
    decoding: Decoding,
    use_image: impl FnOnce(&Encoded<'_>) -> Result<T>,
) -> Result<T> {
    with_bytes(path, |bytes| {
        use_image(&Encoded::new(path, bytes, decoding)?)
    })
}

/// An image file whose header has been read.
pub(crate) struct Encoded<'a> {
    path: &'a Path,
    codec: Codec<'a>,
    stored_size: [usize; 2],
    orientation: Orientation,
}

enum Codec<'a> {
    /// Decoded in part.
    Baseline(Box<jpeg::Baseline<'a>>),
    /// Decoded whole, by the `image` crate.
    Whole {
        bytes: Cow<'a, [u8]>,
        format: ImageFormat,
        palette: Option<Vec<[u8; 3]>>,
    },
}

impl<'a> Encoded<'a> {
    pub fn new(path: &'a Path, bytes: &'a [u8], decoding: Decoding) -> Result<Self> {
        let mut encoded = Self::parse(path, bytes).map_err(|error| error.in_file(path))?;
        if decoding.ignore_exif {
            encoded.orientation = Orientation::NoTransforms;
        }
        Ok(encoded)
    }

    fn parse(path: &'a Path, bytes: &'a [u8]) -> Result<Self> {
        let format = Format::of(bytes)?.decodable()?;
        if format == ImageFormat::Jpeg
            && let Some(jpeg) = jpeg::Baseline::parse(bytes)?
        {
            return Ok(Self {
                path,
                stored_size: jpeg.size(),
                orientation: jpeg.orientation(),
                codec: Codec::Baseline(Box::new(jpeg)),
            });
        }
        let (bytes, palette) = match (format == ImageFormat::Tiff).then(|| palette::as_grey(bytes))
        {
            Some(Some(grey)) => (Cow::Owned(grey.file), Some(grey.colours)),
            _ => (Cow::Borrowed(bytes), None),
        };
        let ((width, height), orientation) = guarded(|| {
            let mut decoder = decoder(&bytes, format)?;
            // A broken EXIF block does not make the pixels unreadable.
            let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
            Ok((decoder.dimensions(), orientation))
        })?;
        let stored_size = [width as usize, height as usize];
        check_claim(stored_size, bytes.len())?;
        Ok(Self {
            path,
            codec: Codec::Whole {
                bytes,
                format,
                palette,
            },
            stored_size,
            orientation,
        })
    }

    /// Whether it decodes to wrong pixels without an error, as far as that can be told.
    pub fn is_damaged(&self) -> bool {
        matches!(&self.codec, Codec::Baseline(jpeg) if jpeg.spare_bytes().is_none())
    }

    fn stored_region(&self, rect: Rect, level: usize) -> Result<Image> {
        let (bytes, format, palette) = match &self.codec {
            Codec::Baseline(jpeg) => return Ok(jpeg.decode(rect, level)),
            Codec::Whole {
                bytes,
                format,
                palette,
            } => (bytes, *format, palette),
        };
        let decoded = guarded(|| DynamicImage::from_decoder(decoder(bytes, format)?))?;
        let [width, height] = self.stored_size;
        let mut whole = Image::new(width, height, decoded.into_rgb8().into_raw())?;
        if let Some(colours) = palette {
            for pixel in whole.rgb_mut() {
                *pixel = colours[usize::from(pixel[0])];
            }
        }
        let is_whole = rect == Rect::whole(self.stored_size);
        Ok(if is_whole { whole } else { whole.crop(rect) })
    }
}

impl Source for Encoded<'_> {
    fn size(&self) -> [usize; 2] {
        orientation::upright_size(self.stored_size, self.orientation)
    }

    fn max_level(&self) -> usize {
        match self.codec {
            Codec::Baseline(_) => jpeg::MAX_LEVEL,
            Codec::Whole { .. } => 0,
        }
    }

    fn region(&self, rect: Rect, level: usize) -> Result<Image> {
        let stored_size = size_at(self.stored_size, level);
        let rect = orientation::stored_rect(rect, stored_size, self.orientation);
        let stored = self.stored_region(rect, level);
        orientation::upright(
            stored.map_err(|error| error.in_file(self.path))?,
            self.orientation,
        )
    }
}

/// Refuses the size in the header of a file of `len` bytes, before anything is allocated for it.
fn check_claim([width, height]: [usize; 2], len: usize) -> Result<()> {
    let fault = match width.saturating_mul(height) {
        0 => return Err(Error::bad_image("it has no pixels")),
        pixels if pixels > MAX_PIXELS => {
            format!("and the limit is {} million", MAX_PIXELS / 1_000_000)
        }
        pixels if pixels.saturating_sub(FREE_PIXELS) / PIXELS_A_BYTE > len => {
            format!("too many for a file of {len} bytes")
        }
        _ => return Ok(()),
    };
    Err(Error::bad_image(format!(
        "it has {width}×{height} pixels, {fault}"
    )))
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
    // A TIFF is held twice, and in CMYK a third larger than it comes out.
    decoder.set_limits(limits(decoder.total_bytes().saturating_mul(3)))?;
    Ok(decoder)
}

/// A decoder that panics on a file has met a bad image like any other.
fn guarded<T>(
    decode: impl FnOnce() -> Result<T, ImageError> + std::panic::UnwindSafe,
) -> Result<T> {
    catch_unwind(decode)
        .map_err(|_| Error::bad_image("its decoder gave up on it"))?
        .map_err(|cause| Error::bad_image(cause.to_string().trim_end()))
}

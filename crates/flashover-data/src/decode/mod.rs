//! From a file's bytes to upright RGB pixels.
//!
//! A *deep* image has more than 8 bits a sample. At *level* n, each side is halved n times.

mod directory;
mod extent;
mod format;
mod jpeg;
mod library;
mod metadata;
mod orientation;
mod pixels;
mod repair;
mod rules;
mod samples;
mod tiff;

use std::borrow::Cow;
use std::cell::Cell;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use image::ImageFormat;
use image::metadata::Orientation;

use crate::lazy::{MAX_PIXELS, Source, size_at};
use crate::{Error, Image, Rect, Result};
use directory::ReadAt;
pub(crate) use extent::Extent;
pub(crate) use format::Format;
use jpeg::Jpeg;
pub use rules::{Decoding, ValueRange};
use samples::Samples;
use tiff::Tiff;

/// Room for the largest image, uncompressed, with four 16-bit channels.
const MAX_BYTES: u64 = 8 * MAX_PIXELS as u64;
/// Pixels that a file may claim however small it is: a blank 4K screen and more.
const FREE_PIXELS: usize = 1 << 24;
/// Each byte allows this many more. A photo has about ten, and a baseline JPEG cannot exceed it.
const PIXELS_A_BYTE: usize = 1024;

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

/// What the file's values can reach, by its header alone. `None` unless it is a deep image.
pub(crate) fn bounds(path: &Path) -> Option<Extent> {
    // Opening a pipe would wait for a writer.
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    let start = file.read_at(0, Format::SIGNATURE)?;
    match Format::of(&start).ok()?.decodable().ok()? {
        ImageFormat::Tiff => tiff::bounds(&file),
        format => library::is_deep(start.chain(&file), format).then(|| Extent::of([65535.0])),
    }
}

/// An image file whose header has been read.
pub(crate) struct Encoded<'a> {
    path: &'a Path,
    codec: Codec<'a>,
    stored_size: [usize; 2],
    orientation: Orientation,
    decoding: Decoding,
}

enum Codec<'a> {
    Jpeg(Box<Jpeg<'a>>),
    Tiff(Box<Tiff<'a>>),
    Library(Cow<'a, [u8]>, ImageFormat),
}

impl<'a> Codec<'a> {
    /// Also returns the stored size.
    fn parse(bytes: &'a [u8]) -> Result<(Self, [usize; 2])> {
        Ok(match Format::of(bytes)?.decodable()? {
            ImageFormat::Jpeg => {
                let jpeg = Jpeg::parse(bytes)?;
                let size = jpeg.size();
                (Self::Jpeg(Box::new(jpeg)), size)
            }
            ImageFormat::Tiff => {
                let tiff = Tiff::parse(bytes)?;
                let size = tiff.size();
                (Self::Tiff(Box::new(tiff)), size)
            }
            format => {
                let bytes = repair::header(bytes, format);
                let size = library::size(&bytes, format)?;
                check_size(size, bytes.len())?;
                (Self::Library(bytes, format), size)
            }
        })
    }

    fn orientation(&self) -> Orientation {
        match self {
            Self::Jpeg(jpeg) => jpeg.orientation(),
            Self::Tiff(tiff) => tiff.orientation(),
            Self::Library(bytes, ImageFormat::Png) => metadata::of_png(bytes),
            Self::Library(bytes, ImageFormat::WebP) => metadata::of_webp(bytes),
            Self::Library(..) => Orientation::NoTransforms,
        }
    }

    /// A baseline JPEG, which is the only kind of image that can be decoded in part.
    fn baseline(&self) -> Option<&Jpeg<'a>> {
        match self {
            Self::Jpeg(jpeg) if jpeg.is_baseline() => Some(jpeg),
            _ => None,
        }
    }

    fn samples(&self) -> Result<Samples> {
        match self {
            Self::Jpeg(jpeg) => jpeg.samples(),
            Self::Tiff(tiff) => tiff.decode(),
            Self::Library(bytes, format) => library::decode(bytes, *format),
        }
    }
}

impl<'a> Encoded<'a> {
    pub fn new(path: &'a Path, bytes: &'a [u8], decoding: Decoding) -> Result<Self> {
        let (codec, stored_size) = Codec::parse(bytes).map_err(|error| error.in_file(path))?;
        let orientation = match decoding.ignore_exif {
            true => Orientation::NoTransforms,
            false => codec.orientation(),
        };
        Ok(Self {
            path,
            codec,
            stored_size,
            orientation,
            decoding,
        })
    }

    /// Whether it decodes to wrong pixels without an error, as far as that can be told.
    pub fn is_damaged(&self) -> bool {
        (self.codec.baseline()).is_some_and(|jpeg| jpeg.spare_bytes().is_none())
    }

    /// How far its values reach, which takes decoding it. `None` if it is not deep.
    pub fn extent(&self) -> Result<Option<Extent>> {
        Ok(self.codec.samples()?.extent())
    }

    fn stored_region(&self, rect: Rect, level: usize) -> Result<Image> {
        if let Some(jpeg) = self.codec.baseline() {
            return Ok(jpeg.region(rect, level));
        }
        let whole = self.codec.samples()?.into_rgb(self.decoding)?;
        let is_whole = rect == Rect::whole(self.stored_size);
        Ok(if is_whole { whole } else { whole.crop(rect) })
    }
}

impl Source for Encoded<'_> {
    fn size(&self) -> [usize; 2] {
        orientation::upright_size(self.stored_size, self.orientation)
    }

    fn max_level(&self) -> usize {
        self.codec.baseline().map_or(0, |_| jpeg::MAX_LEVEL)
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
fn check_size([width, height]: [usize; 2], len: usize) -> Result<()> {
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

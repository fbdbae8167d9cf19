//! Telling image formats apart.

use std::fmt;
use std::path::Path;

use image::ImageFormat;

use super::directory;
use crate::{Error, Result};

/// A format that counts as an image, whether or not it can be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Decodable(ImageFormat),
    /// HEIC and AVIF, which share a container.
    Heif,
}

const EXTENSIONS: [(Format, &str, &[&str]); 8] = [
    (
        Format::Decodable(ImageFormat::Jpeg),
        "JPEG",
        &["jpg", "jpeg", "jpe", "jfif"],
    ),
    (Format::Decodable(ImageFormat::Png), "PNG", &["png"]),
    (Format::Decodable(ImageFormat::WebP), "WebP", &["webp"]),
    (Format::Decodable(ImageFormat::Bmp), "BMP", &["bmp"]),
    (
        Format::Decodable(ImageFormat::Tiff),
        "TIFF",
        &["tif", "tiff"],
    ),
    (Format::Decodable(ImageFormat::Gif), "GIF", &["gif"]),
    (
        Format::Decodable(ImageFormat::Pnm),
        "PPM",
        &["ppm", "pgm", "pbm", "pnm"],
    ),
    (
        Format::Heif,
        "HEIC or AVIF",
        &["heic", "heif", "hif", "avif"],
    ),
];

const HEIF_BRANDS: [&[u8]; 10] = [
    b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1", b"avif", b"avis",
];

impl Format {
    /// How many of a file's first bytes tell its format.
    pub const SIGNATURE: u64 = 32;

    /// The format that the content has.
    pub fn of(bytes: &[u8]) -> Result<Self> {
        if bytes.is_empty() {
            return Err(Error::bad_image("the file is empty"));
        }
        let brand = bytes
            .get(4..12)
            .and_then(|bytes| bytes.strip_prefix(b"ftyp"));
        if brand.is_some_and(|brand| HEIF_BRANDS.contains(&brand)) {
            return Ok(Self::Heif);
        }
        // The `image` crate does not know a BigTIFF.
        if directory::signature(bytes).is_some() {
            return Ok(Self::Decodable(ImageFormat::Tiff));
        }
        let guess = image::guess_format(bytes).ok().map(Self::Decodable);
        let known = guess.filter(|guess| EXTENSIONS.iter().any(|(format, ..)| format == guess));
        known.ok_or_else(|| {
            Error::bad_image("it is not a JPEG, PNG, WebP, BMP, TIFF, GIF or PPM image")
        })
    }

    /// The format that the name promises.
    pub fn named_by(path: &Path) -> Option<Self> {
        let extension = path.extension()?;
        let matches = |known: &&str| extension.eq_ignore_ascii_case(known);
        let row = EXTENSIONS.iter().find(|(.., all)| all.iter().any(matches));
        row.map(|&(format, ..)| format)
    }

    pub fn decodable(self) -> Result<ImageFormat> {
        match self {
            Self::Decodable(format) => Ok(format),
            Self::Heif => Err(Error::bad_image("HEIC and AVIF images are not supported")
                .help("convert it to JPEG or PNG, for example with `magick IN.heic OUT.jpg`")),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = EXTENSIONS.iter().find(|(format, ..)| format == self);
        f.write_str(row.map_or("unknown", |(_, name, _)| name))
    }
}

//! Finding an image's orientation, wherever Pillow's `exif_transpose` looks for it.

use std::borrow::Cow;
use std::io::Read;
use std::iter;

use flate2::read::ZlibDecoder;
use image::metadata::Orientation;
use memchr::memmem;

use super::directory::Directory;

const ORIENTATION_TAG: u16 = 274;
const XMP_TAG: u16 = 700;
/// The most that a compressed text may grow to.
const MAX_TEXT: u64 = 16 << 20;

/// The orientation in the EXIF block, or else the one in the XMP packet.
pub(super) fn orientation(exif: Option<&[u8]>, xmp: Option<&[u8]>) -> Orientation {
    let number = exif.and_then(in_exif).or_else(|| in_xmp(xmp?));
    let orientation = number.and_then(|number| Orientation::from_exif(number.try_into().ok()?));
    orientation.unwrap_or(Orientation::NoTransforms)
}

fn in_exif(mut exif: &[u8]) -> Option<usize> {
    while let Some(rest) = exif.strip_prefix(b"Exif\0\0") {
        exif = rest;
    }
    Directory::first(exif)?.number(ORIENTATION_TAG)
}

fn in_xmp(xmp: &[u8]) -> Option<usize> {
    let name = b"tiff:Orientation";
    memmem::find_iter(xmp, name).find_map(|at| match xmp[at + name.len()..] {
        [b'=', b'"', digit @ b'0'..=b'9', ..] | [b'>', digit @ b'0'..=b'9', ..] => {
            Some(usize::from(digit - b'0'))
        }
        _ => None,
    })
}

pub(super) fn of_tiff(tags: &Directory<'_>) -> Orientation {
    orientation(Some(tags.file), tags.bytes(XMP_TAG).as_deref())
}

pub(super) fn of_webp(file: &[u8]) -> Orientation {
    let find = |wanted: &[u8; 4]| {
        let mut rest = file.get(12..)?;
        loop {
            let (name, after) = rest.split_first_chunk::<4>()?;
            let (len, after) = after.split_first_chunk()?;
            let len = u32::from_le_bytes(*len) as usize;
            let (content, after) = after.split_at_checked(len)?;
            if name == wanted {
                return Some(content);
            }
            rest = after.get(len % 2..)?;
        }
    };
    orientation(find(b"EXIF"), find(b"XMP "))
}

/// The chunks after the pixels count too, which the `image` crate never reaches.
pub(super) fn of_png(file: &[u8]) -> Orientation {
    let text = |keyword: &[u8]| {
        let texts = png_chunks(file).filter_map(|(name, content)| {
            let rest = content.strip_prefix(keyword)?.strip_prefix(b"\0")?;
            png_text(name, rest)
        });
        let (is_compressed, text) = texts.last()?;
        if !is_compressed {
            return Some(Cow::Borrowed(text));
        }
        let (mut inflating, mut plain) = (ZlibDecoder::new(text).take(MAX_TEXT), Vec::new());
        inflating.read_to_end(&mut plain).ok()?;
        Some(plain.into())
    };
    let exif = png_chunks(file)
        .find_map(|(name, content)| (name == b"eXIf").then_some(Cow::Borrowed(content)))
        .or_else(|| text(b"exif"))
        .or_else(|| Some(raw_profile(&text(b"Raw profile type exif")?)?.into()));
    orientation(exif.as_deref(), text(b"XML:com.adobe.xmp").as_deref())
}

/// Each chunk's name and content.
fn png_chunks(file: &[u8]) -> impl Iterator<Item = (&[u8; 4], &[u8])> {
    let mut rest = file.get(8..).unwrap_or_default();
    iter::from_fn(move || {
        let (len, after) = rest.split_first_chunk()?;
        let (name, after) = after.split_first_chunk::<4>()?;
        let (content, after) = after.split_at_checked(u32::from_be_bytes(*len) as usize)?;
        rest = after.get(4..)?;
        (name != b"IEND").then_some((name, content))
    })
}

/// Whether a text chunk is compressed, and its text, given what follows its keyword.
fn png_text<'a>(name: &[u8; 4], rest: &'a [u8]) -> Option<(bool, &'a [u8])> {
    match (name, rest) {
        (b"tEXt", text) => Some((false, text)),
        (b"zTXt", [_method, text @ ..]) => Some((true, text)),
        // A language and a translated keyword come first.
        (b"iTXt", [flag, _method, rest @ ..]) => {
            Some((*flag != 0, rest.splitn(3, |&byte| byte == 0).nth(2)?))
        }
        _ => None,
    }
}

/// ImageMagick writes three lines of heading, and then the bytes in hexadecimal.
fn raw_profile(text: &[u8]) -> Option<Vec<u8>> {
    let hex = text.splitn(4, |&byte| byte == b'\n').nth(3)?.iter();
    let digits = hex.filter_map(|&digit| Some(char::from(digit).to_digit(16)? as u8));
    let digits: Vec<_> = digits.collect();
    let pairs = digits.as_chunks().0.iter();
    Some(pairs.map(|[high, low]| high << 4 | low).collect())
}

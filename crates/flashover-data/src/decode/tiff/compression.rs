//! Decompressing one chunk of a TIFF.

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::ZlibDecoder;
use image::ImageFormat;
use weezl::decode::Configuration;
use weezl::{BitOrder, LzwStatus};

use super::fax::{self, Fax};
use super::layout::{Layout, Model};
use super::{cut_short, damaged, tag, unsupported};
use crate::Result;
use crate::decode::directory::Directory;
use crate::decode::samples::{Samples, Values, map_pixels};
use crate::decode::{jpeg, library};

/// Twelve tables take under 3 kB, and they are read again for each chunk.
const MAX_JPEG_TABLES: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Compression {
    None,
    PackBits,
    Lzw,
    Deflate,
    Fax(Fax),
    Jpeg,
    WebP,
}

/// What a chunk holds.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub width: usize,
    /// The rows that lie inside the image.
    pub rows: usize,
    /// The rows that it may have.
    pub full_rows: usize,
    pub samples: usize,
    pub bits: usize,
}

impl Shape {
    pub fn row_len(self) -> usize {
        (self.width * self.samples * self.bits).div_ceil(8)
    }

    fn len(self) -> usize {
        self.rows * self.row_len()
    }

    /// Whether an embedded image of that size covers the chunk, and is not far larger.
    fn suits(self, [width, height]: [usize; 2]) -> bool {
        width == self.width && (self.rows..=self.full_rows.max(64) * 2).contains(&height)
    }
}

impl Compression {
    pub fn of(tags: &Directory<'_>, layout: &Layout) -> Result<Self> {
        let is_bilevel = layout.bits * layout.samples == 1;
        let name = match tags.number(tag::COMPRESSION).unwrap_or(1) {
            1 => return Ok(Self::None),
            2 if is_bilevel => return Ok(Self::Fax(Fax::RunLengths)),
            3 if is_bilevel => {
                let is_2d = tags.number(tag::T4_OPTIONS).unwrap_or(0) & 1 == 1;
                return Ok(Self::Fax(Fax::Group3 { is_2d }));
            }
            4 if is_bilevel => return Ok(Self::Fax(Fax::Group4)),
            5 => return Ok(Self::Lzw),
            7 if layout.bits == 8 => return Ok(Self::Jpeg),
            8 | 32946 => return Ok(Self::Deflate),
            32773 => return Ok(Self::PackBits),
            50001 if layout.bits == 8 && layout.model == Model::Rgb => return Ok(Self::WebP),
            2..=4 | 50001 => return Err(damaged("tags")),
            6 => "old-style JPEG",
            7 => "JPEG of more than 8 bits",
            32771 => "word-aligned fax codes",
            32809 => "ThunderScan",
            32909 => "PixarLog",
            33003 | 33005 | 34712 => "JPEG 2000",
            34661 => "JBIG",
            34676 | 34677 => "SGILog",
            34887 => "LERC",
            34925 => "LZMA",
            50000 => "Zstandard",
            50002 | 52546 => "JPEG XL",
            _ => "an unknown method",
        };
        Err(unsupported(format!("compressed with {name}")))
    }

    /// The chunk's rows, as they were before they were compressed.
    pub fn expand(self, data: &[u8], shape: Shape, tags: &Directory<'_>) -> Result<Vec<u8>> {
        let mut data = Cow::Borrowed(match self {
            Self::None => data.get(..shape.len()).ok_or_else(cut_short)?,
            _ => data,
        });
        if tags.number(tag::FILL_ORDER) == Some(2) && !matches!(self, Self::Jpeg | Self::WebP) {
            data = data.iter().map(|byte| byte.reverse_bits()).collect();
        }
        let rows = match self {
            Self::None => Some(data.into_owned()),
            Self::PackBits => unpack_runs(&data, shape.len()),
            Self::Lzw => lzw(&data, shape.len()),
            Self::Deflate => {
                let mut rows = vec![0; shape.len()];
                let read = ZlibDecoder::new(&*data).read_exact(&mut rows);
                read.ok().map(|()| rows)
            }
            Self::Fax(kind) => fax::expand(&data, kind, shape),
            Self::Jpeg => embedded_jpeg(&data, shape, tags)?,
            Self::WebP => embedded_webp(&data, shape)?,
        };
        let rows = rows.filter(|rows| rows.len() >= shape.len());
        let mut rows = rows.ok_or_else(|| damaged("pixels"))?;
        rows.truncate(shape.len());
        Ok(rows)
    }
}

fn unpack_runs(mut data: &[u8], len: usize) -> Option<Vec<u8>> {
    let mut rows = Vec::with_capacity(len);
    while rows.len() < len {
        let (&code, rest) = data.split_first()?;
        let code = usize::from(code);
        data = match code {
            ..128 => {
                let (literal, rest) = rest.split_at((code + 1).min(rest.len()));
                rows.extend_from_slice(literal);
                rest
            }
            128 => rest,
            _ => {
                rows.resize(rows.len() + 257 - code, *rest.first()?);
                &rest[1..]
            }
        };
    }
    Some(rows)
}

fn lzw(mut data: &[u8], len: usize) -> Option<Vec<u8>> {
    let configuration = match data {
        // Before TIFF 6.0 the codes were packed as in a GIF, which shows in the first.
        [0, second, ..] if second & 1 == 1 => Configuration::new(BitOrder::Lsb, 8),
        _ => Configuration::with_tiff_size_switch(BitOrder::Msb, 8),
    };
    let mut decoder = configuration.with_yield_on_full_buffer(true).build();
    let (mut rows, mut filled) = (vec![0; len], 0);
    loop {
        let step = decoder.decode_bytes(data, &mut rows[filled..]);
        data = &data[step.consumed_in..];
        filled += step.consumed_out;
        if filled == len {
            return Some(rows);
        } else if !matches!(step.status, Ok(LzwStatus::Ok)) {
            return None;
        }
    }
}

fn embedded_jpeg(data: &[u8], shape: Shape, tags: &Directory<'_>) -> Result<Option<Vec<u8>>> {
    // The tables that all chunks share are a JPEG without a scan, so its end marker has to go.
    let tables = tags.bytes(tag::JPEG_TABLES).unwrap_or_default();
    if tables.len() > MAX_JPEG_TABLES {
        return Err(damaged("tags"));
    }
    let file = [tables.strip_suffix(&[0xff, 0xd9]).unwrap_or(&tables), data].concat();
    let jpeg = jpeg::Jpeg::parse(&file)?;
    if !shape.suits(jpeg.size()) || jpeg.channels() != shape.samples {
        return Ok(None);
    }
    jpeg.components().map(Some)
}

fn embedded_webp(data: &[u8], shape: Shape) -> Result<Option<Vec<u8>>> {
    if !shape.suits(library::size(data, ImageFormat::WebP)?) {
        return Ok(None);
    }
    let Samples {
        channels, values, ..
    } = library::decode(data, ImageFormat::WebP)?;
    Ok(match values {
        Values::Bytes(rows) if channels == shape.samples => Some(rows),
        // A chunk that is opaque all over has no alpha.
        Values::Bytes(rows) if (channels, shape.samples) == (3, 4) => {
            Some(map_pixels(&rows, |[red, green, blue]| {
                [red, green, blue, 255]
            }))
        }
        _ => None,
    })
}

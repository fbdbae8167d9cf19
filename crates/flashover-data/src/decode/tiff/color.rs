//! From a TIFF's stored samples to grey or RGB, with alpha if it has one.

use std::array::from_fn;

use super::compression::Compression;
use super::layout::{Layout, Model, Number};
use super::{damaged, tag};
use crate::Result;
use crate::decode::directory::Directory;
use crate::decode::jpeg;
use crate::decode::samples::{Samples, Values, cmyk_to_rgb};

/// `stored` holds the kept samples, each in whole little-endian bytes.
pub(super) fn interpret(stored: Vec<u8>, tags: &Directory<'_>, layout: &Layout) -> Result<Samples> {
    let kept = layout.kept.len();
    let is_jpeg = Compression::of(tags, layout)? == Compression::Jpeg;
    let (channels, values) = match (layout.model, numbers(stored, layout)) {
        (Model::Palette, Values::Bytes(indices)) => look_up(&indices, tags, layout)?,
        (Model::Palette, Values::Words(indices, _)) => look_up(&indices, tags, layout)?,
        (Model::Cmyk, Values::Bytes(inks)) => {
            (kept - 1, Values::Bytes(to_rgb(&inks, kept, cmyk_to_rgb)))
        }
        (Model::Cmyk, Values::Words(inks, full)) => {
            let rgb = to_rgb(&inks, kept, deep_cmyk_to_rgb);
            (kept - 1, Values::Words(rgb, full))
        }
        // A JPEG has its own conversion, whatever the tags say.
        (Model::YCbCr, Values::Bytes(values)) if is_jpeg => (
            kept,
            Values::Bytes(to_rgb(&values, kept, jpeg::ycbcr_to_rgb)),
        ),
        (Model::YCbCr, Values::Bytes(values)) => (
            kept,
            Values::Bytes(to_rgb(&values, kept, ycbcr_to_rgb(tags))),
        ),
        (Model::Lab, Values::Bytes(values)) => {
            (kept, Values::Bytes(to_rgb(&values, kept, lab_to_rgb)))
        }
        (_, Values::Bytes(values)) if layout.bits < 8 => {
            let levels = values
                .iter()
                .map(|&value| to_byte(value.into(), layout.bits));
            (kept, Values::Bytes(levels.collect()))
        }
        (_, values) => (kept, values),
    };
    let no_data = tags.bytes(tag::GDAL_NO_DATA).and_then(|text| {
        let text = str::from_utf8(&text).ok()?;
        text.trim_matches(['\0', ' ']).parse().ok()
    });
    Ok(Samples {
        is_premultiplied: layout.is_premultiplied,
        is_inverted: layout.model == Model::WhiteIsZero,
        no_data,
        ..Samples::new(layout.size, channels, values)
    })
}

fn numbers(stored: Vec<u8>, layout: &Layout) -> Values {
    fn each<T, const LEN: usize>(bytes: &[u8], read: impl Fn([u8; LEN]) -> T) -> Vec<T> {
        bytes.as_chunks().0.iter().map(|&it| read(it)).collect()
    }
    let full = layout.full_range();
    let floats = match (layout.number, layout.sample_len()) {
        (_, 1) => return Values::Bytes(stored),
        (Number::Unsigned, 2) => return Values::Words(each(&stored, u16::from_le_bytes), full),
        (Number::Unsigned, 4) => each(&stored, |it| u32::from_le_bytes(it) as f32),
        (Number::Unsigned, _) => each(&stored, |it| u64::from_le_bytes(it) as f32),
        (Number::Signed, 2) => each(&stored, |it| i16::from_le_bytes(it).into()),
        (Number::Signed, 4) => each(&stored, |it| i32::from_le_bytes(it) as f32),
        (Number::Signed, _) => each(&stored, |it| i64::from_le_bytes(it) as f32),
        (Number::Float, 2) => each(&stored, |it| half::f16::from_le_bytes(it).to_f32()),
        (Number::Float, 4) => each(&stored, f32::from_le_bytes),
        (Number::Float, _) => each(&stored, |it| f64::from_le_bytes(it) as f32),
    };
    Values::Floats(floats, full)
}

fn to_byte(value: usize, bits: usize) -> u8 {
    (value as f32 * (255.0 / ((1 << bits) - 1) as f32) + 0.5) as u8
}

/// Converts the first `N` of each pixel's `channels`, and keeps an alpha after them.
fn to_rgb<T: Copy, const N: usize>(
    values: &[T],
    channels: usize,
    convert: impl Fn([T; N]) -> [T; 3],
) -> Vec<T> {
    let mut converted = Vec::with_capacity(values.len());
    for pixel in values.chunks_exact(channels) {
        converted.extend(convert(from_fn(|channel| pixel[channel])));
        converted.extend(pixel.get(N).copied());
    }
    converted
}

/// The number of channels, and their values.
fn look_up<T: Copy + Into<usize>>(
    indices: &[T],
    tags: &Directory<'_>,
    layout: &Layout,
) -> Result<(usize, Values)> {
    // All the reds, then the greens, then the blues, in 16 bits.
    let (len, kept) = (1 << layout.bits, layout.kept.len());
    let map = tags.numbers(tag::COLOR_MAP, 3 << 16);
    let colours = map.len() / 3;
    if colours == 0 || !map.len().is_multiple_of(3) {
        return Err(damaged("colours"));
    }
    let colour = |index| from_fn(|channel| (map[channel * colours + index] >> 8) as u8);
    let mut palette: Vec<[u8; 3]> = (0..colours).map(colour).collect();
    palette.resize(len, [0; 3]);
    let mut levels = Vec::with_capacity(indices.len() * 3);
    for pixel in indices.chunks_exact(kept) {
        levels.extend(palette[pixel[0].into()]);
        levels.extend(
            pixel
                .get(1)
                .map(|&alpha| to_byte(alpha.into(), layout.bits)),
        );
    }
    Ok((kept + 2, Values::Bytes(levels)))
}

fn deep_cmyk_to_rgb([cyan, magenta, yellow, black]: [u16; 4]) -> [u16; 3] {
    let light = 1.0 - f32::from(black) / 65535.0;
    [cyan, magenta, yellow].map(|ink| (f32::from(!ink) * light) as u16)
}

fn ycbcr_to_rgb(tags: &Directory<'_>) -> impl Fn([u8; 3]) -> [u8; 3] {
    let shares = tags.fractions(tag::YCBCR_COEFFICIENTS);
    let [in_red, in_green, in_blue] = shares.unwrap_or([0.299, 0.587, 0.114]);
    // For each channel, the values that stand for zero and for the most.
    let ends = tags.fractions(tag::REFERENCE_BLACK_WHITE);
    let ends = ends.unwrap_or([0.0, 255.0, 128.0, 255.0, 128.0, 255.0]);
    move |pixel| {
        let [luma, blue, red] = from_fn(|channel| {
            let (zero, most) = (ends[2 * channel], ends[2 * channel + 1]);
            (f32::from(pixel[channel]) - zero) * [255.0, 127.0, 127.0][channel] / (most - zero)
        });
        let red = luma + red * (2.0 - 2.0 * in_red);
        let blue = luma + blue * (2.0 - 2.0 * in_blue);
        let green = (luma - in_red * red - in_blue * blue) / in_green;
        [red, green, blue].map(|level| (level + 0.5) as u8)
    }
}

/// CIELAB under the illuminant D50, to sRGB.
fn lab_to_rgb([lightness, a, b]: [u8; 3]) -> [u8; 3] {
    const WHITE: [f32; 3] = [0.9642, 1.0, 0.8249];
    const XYZ_TO_LINEAR: [[f32; 3]; 3] = [
        [3.133_856, -1.616_867, -0.490_615],
        [-0.978_768, 1.916_142, 0.033_454],
        [0.071_945, -0.228_991, 1.405_243],
    ];
    let y = (f32::from(lightness) / 2.55 + 16.0) / 116.0;
    let (a, b) = (f32::from(a.cast_signed()), f32::from(b.cast_signed()));
    let xyz = [y + a / 500.0, y, y - b / 200.0].map(|root| match root > 6.0 / 29.0 {
        true => root * root * root,
        false => (root - 4.0 / 29.0) * (108.0 / 841.0),
    });
    XYZ_TO_LINEAR.map(|row| {
        let linear: f32 = (0..3).map(|axis| row[axis] * xyz[axis] * WHITE[axis]).sum();
        let encoded = match linear > 0.003_130_8 {
            true => 1.055 * linear.powf(1.0 / 2.4) - 0.055,
            false => 12.92 * linear,
        };
        (255.0 * encoded + 0.5) as u8
    })
}

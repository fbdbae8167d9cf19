//! From a file's own values, of any depth and with or without alpha, to 8-bit RGB.

use super::{Decoding, Extent, ValueRange};
use crate::{Image, Result};

/// A decoded image, before any [`Decoding`] has a say.
pub(super) struct Samples {
    pub size: [usize; 2],
    /// Grey, grey and alpha, RGB, or RGB and alpha: 1 to 4.
    pub channels: usize,
    /// As `[row][column][channel]`.
    pub values: Values,
    /// Whether the colours have been multiplied by alpha.
    pub is_premultiplied: bool,
    /// Whether the lowest value is white.
    pub is_inverted: bool,
    /// The value that marks missing data, and so has no say in the range.
    pub no_data: Option<f32>,
}

/// Deep values come with the ends of their type, which for floats are 0 and 1.
pub(super) enum Values {
    Bytes(Vec<u8>),
    Words(Vec<u16>, [f32; 2]),
    /// Also signed integers, and those of more than 16 bits.
    Floats(Vec<f32>, [f32; 2]),
}

impl Samples {
    pub fn new(size: [usize; 2], channels: usize, values: Values) -> Self {
        Self {
            size,
            channels,
            values,
            is_premultiplied: false,
            is_inverted: false,
            no_data: None,
        }
    }

    /// The channels before alpha.
    fn colours(&self) -> usize {
        if self.channels < 3 { 1 } else { 3 }
    }

    /// How far the colours reach. `None` if the image is not deep.
    pub fn extent(&self) -> Option<Extent> {
        match &self.values {
            Values::Bytes(_) => None,
            Values::Words(values, _) => Some(self.extent_of(values)),
            Values::Floats(values, _) => Some(self.extent_of(values)),
        }
    }

    fn extent_of<T: Copy + Into<f32>>(&self, values: &[T]) -> Extent {
        let pixels = values.chunks_exact(self.channels);
        let colours = pixels.flat_map(|pixel| &pixel[..self.colours()]);
        let colours = colours.map(|&value| value.into());
        Extent::of(colours.filter(|&value| Some(value) != self.no_data))
    }

    pub fn into_rgb(self, decoding: Decoding) -> Result<Image> {
        let (channels, colours, range) = (self.channels, self.colours(), decoding.value_range);
        let mut levels = match self.values {
            Values::Bytes(levels) => levels,
            Values::Words(values, full) => to_levels(&values, channels, full, range),
            Values::Floats(values, full) => to_levels(&values, channels, full, range),
        };
        if self.is_inverted {
            for pixel in levels.chunks_exact_mut(channels) {
                pixel[0] = !pixel[0];
            }
        }
        if let Some(background) = decoding.background
            && channels > colours
        {
            for pixel in levels.chunks_exact_mut(channels) {
                compose(pixel, background, self.is_premultiplied);
            }
        }
        let pixels = match channels {
            1 => map_pixels(&levels, |[grey]| [grey; 3]),
            2 => map_pixels(&levels, |[grey, _]| [grey; 3]),
            3 => levels,
            _ => map_pixels(&levels, |[red, green, blue, _]| [red, green, blue]),
        };
        Image::new(self.size[0], self.size[1], pixels)
    }
}

pub(super) fn map_pixels<T: Copy, const FROM: usize, const TO: usize>(
    values: &[T],
    convert: impl Fn([T; FROM]) -> [T; TO],
) -> Vec<T> {
    let pixels = values.as_chunks().0.iter().map(|&pixel| convert(pixel));
    pixels.collect::<Vec<_>>().into_flattened()
}

fn to_levels<T: Copy + Into<f32>>(
    values: &[T],
    channels: usize,
    full: [f32; 2],
    range: ValueRange,
) -> Vec<u8> {
    let (ends, nan) = match range {
        ValueRange::Between(ends) => (ends, 0),
        ValueRange::Unknown | ValueRange::Full => (full, 255),
    };
    // In single precision and in this order, which the Python in `docs/weights.md` repeats.
    let level = |value: T, [low, high]: [f32; 2]| match (value.into() - low) / (high - low) {
        share if share.is_nan() => nan,
        share => (share * 255.0 + 0.5) as u8,
    };
    let mut levels: Vec<_> = values.iter().map(|&value| level(value, ends)).collect();
    if channels.is_multiple_of(2) {
        let alphas = || values.iter().skip(channels - 1).step_by(channels);
        // Alpha spans either its type or, like the colours beside it, the range.
        let most = alphas().map(|&alpha| alpha.into()).fold(0.0, f32::max);
        let (lower, upper) = (ends[1].min(full[1]), ends[1].max(full[1]));
        let opaque = if most <= lower { lower } else { upper };
        for (pixel, &alpha) in levels.chunks_exact_mut(channels).zip(alphas()) {
            pixel[channels - 1] = level(alpha, [0.0, opaque]);
        }
    }
    levels
}

/// Lays a pixel whose last channel is alpha over the background, rounding as Pillow does.
fn compose(pixel: &mut [u8], background: u8, is_premultiplied: bool) {
    let Some((&mut alpha @ ..=254, colours)) = pixel.split_last_mut() else {
        return;
    };
    let (alpha, background) = (u32::from(alpha), u32::from(background));
    for level in colours {
        let mut colour = u32::from(*level);
        if is_premultiplied {
            colour = (colour * 255 / alpha.max(1)).min(255);
        }
        *level = ((colour * alpha + background * (255 - alpha) + 127) / 255) as u8;
    }
}

/// Pillow's conversion, which takes no profile into account.
pub(super) fn cmyk_to_rgb([cyan, magenta, yellow, black]: [u8; 4]) -> [u8; 3] {
    [cyan, magenta, yellow].map(|ink| ((u16::from(!ink) * u16::from(!black) + 127) / 255) as u8)
}

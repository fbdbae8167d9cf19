//! What a TIFF's pixels are made of.

use super::{damaged, tag, unsupported};
use crate::Result;
use crate::decode::Extent;
use crate::decode::directory::{Directory, ReadAt};

pub(super) struct Layout {
    pub size: [usize; 2],
    /// Samples in a pixel.
    pub samples: usize,
    /// Bits in a sample.
    pub bits: usize,
    pub number: Number,
    pub model: Model,
    /// The samples that are read: those of the colour, and then alpha if there is one.
    pub kept: Vec<usize>,
    pub is_premultiplied: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Number {
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Model {
    WhiteIsZero,
    BlackIsZero,
    Rgb,
    Palette,
    Cmyk,
    YCbCr,
    Lab,
}

// The values of the tag `EXTRA_SAMPLES`.
const PREMULTIPLIED_ALPHA: usize = 1;
const ALPHA: usize = 2;

impl Layout {
    pub fn of(tags: &Directory<'_, impl ReadAt + ?Sized>) -> Result<Self> {
        let side = |tag| tags.number(tag).ok_or_else(|| damaged("tags"));
        let size = [side(tag::WIDTH)?, side(tag::HEIGHT)?];
        let depths = || tags.numbers(tag::BITS_PER_SAMPLE, 4).len().max(1);
        let samples = tags.number(tag::SAMPLES_PER_PIXEL).unwrap_or_else(depths);
        if samples > u16::MAX.into() {
            return Err(damaged("tags"));
        }
        let of_every_sample = |tag| match tags.numbers(tag, samples).as_slice() {
            [] => Ok(1),
            [first, rest @ ..] if rest.iter().all(|other| other == first) => Ok(*first),
            _ => Err(unsupported("whose channels differ in depth or type")),
        };
        let bits = of_every_sample(tag::BITS_PER_SAMPLE)?;
        let number = number(of_every_sample(tag::SAMPLE_FORMAT)?, bits)?;
        // Without the tag, Pillow takes zero for white, unless the image is deep.
        let photometric = tags.number(tag::PHOTOMETRIC).unwrap_or((bits > 8).into());
        let mut model = model(photometric, number, bits)?;

        let extras = tags.numbers(tag::EXTRA_SAMPLES, samples);
        let is_alpha = |extra: &usize| [PREMULTIPLIED_ALPHA, ALPHA].contains(extra);
        let alpha = extras.iter().position(is_alpha);
        let is_premultiplied = alpha.is_some_and(|alpha| extras[alpha] == PREMULTIPLIED_ALPHA);
        let alpha = alpha.map(|alpha| samples - extras.len() + alpha);
        let bands = alpha.unwrap_or(samples);
        // Satellite images and stacks of stains call themselves grey, with extra bands.
        if model == Model::BlackIsZero && bands >= 3 {
            model = Model::Rgb;
        }
        let colours = match model {
            Model::WhiteIsZero | Model::BlackIsZero | Model::Palette => 1,
            Model::Rgb | Model::YCbCr | Model::Lab => 3,
            Model::Cmyk => 4,
        };
        if bands < colours {
            return Err(damaged("tags"));
        }
        // Older writers do not declare their alpha.
        let alpha = alpha.or((extras.is_empty() && samples == colours + 1).then_some(colours));
        Ok(Self {
            size,
            samples,
            bits,
            number,
            model,
            kept: (0..colours).chain(alpha).collect(),
            is_premultiplied,
        })
    }

    /// The bytes that hold a sample once it is unpacked.
    pub fn sample_len(&self) -> usize {
        self.bits.div_ceil(8)
    }

    /// The ends of the samples' type, which for floats are 0 and 1.
    pub fn full_range(&self) -> [f32; 2] {
        let count = (self.bits as f32).exp2();
        match self.number {
            Number::Unsigned => [0.0, count - 1.0],
            Number::Signed => [-count / 2.0, count / 2.0 - 1.0],
            Number::Float => [0.0, 1.0],
        }
    }

    /// What the values can reach. `None` unless the image is deep.
    pub fn bounds(&self) -> Option<Extent> {
        let bounds = match self.number {
            Number::Float => Extent::UNBOUNDED,
            Number::Unsigned | Number::Signed => Extent::of(self.full_range()),
        };
        (self.bits > 8 && self.model != Model::Palette).then_some(bounds)
    }
}

fn number(format: usize, bits: usize) -> Result<Number> {
    let name = match (format, bits) {
        // Format 4 is "undefined". Pillow shows signed bytes as they are stored.
        (1 | 4, 1..=16 | 32 | 64) | (2, 8) => return Ok(Number::Unsigned),
        (2, 16 | 32 | 64) => return Ok(Number::Signed),
        (3, 16 | 32 | 64) => return Ok(Number::Float),
        (1 | 4, _) => "integers",
        (2, _) => "signed integers",
        (3, _) => "floats",
        (5 | 6, _) => "complex numbers",
        _ => return Err(damaged("tags")),
    };
    Err(unsupported(format!("of {bits}-bit {name}")))
}

fn model(photometric: usize, number: Number, bits: usize) -> Result<Model> {
    let is_unsigned = number == Number::Unsigned;
    let name = match photometric {
        0 => return Ok(Model::WhiteIsZero),
        1 | 4 => return Ok(Model::BlackIsZero),
        2 => return Ok(Model::Rgb),
        3 if is_unsigned && bits <= 16 => return Ok(Model::Palette),
        5 if is_unsigned && matches!(bits, 8 | 16) => return Ok(Model::Cmyk),
        6 if bits == 8 => return Ok(Model::YCbCr),
        8 if bits == 8 => return Ok(Model::Lab),
        3 => "palette indices",
        5 => "CMYK",
        6 => "YCbCr",
        8 => "CIELAB",
        9 => "ICC Lab",
        10 => "ITU Lab",
        32803 | 34892 => "raw sensor data",
        32844 | 32845 => "LogLuv",
        _ => return Err(unsupported("in an unknown colour model")),
    };
    let kind = match number {
        Number::Unsigned => "",
        Number::Signed => " signed",
        Number::Float => " float",
    };
    Err(unsupported(format!("of {bits}-bit{kind} {name}")))
}

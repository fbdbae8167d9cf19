//! Thumbnails as data URLs.

use crate::classifier::InputFormat;
use crate::data::transform::ResizeCenterCrop;
use crate::data::{Cache, Decoding, Images, Pass};
use crate::train::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder, ImageFormat};
use serde::{Deserialize, Serialize};

pub(super) const MAX_THUMBNAIL_SIDE: usize = 128;

/// The bytes of a PNG or JPEG file. They are stored as Base64.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Picture(Vec<u8>);

impl Picture {
    /// The crop that a model with this `input` sees of one of `images`, made small.
    pub fn as_seen(images: &Images, index: usize, input: &InputFormat) -> Result<Self> {
        let side = input.image_size.min(MAX_THUMBNAIL_SIDE);
        let resize = (input.resize * side).div_ceil(input.image_size);
        Self::of_centre(&images.select([index]), [resize, side], input.decoding)
    }

    /// The centre of the one image of `image`, once its shorter side is resized.
    pub fn of_centre(
        image: &Images,
        [resize, side]: [usize; 2],
        decoding: Decoding,
    ) -> Result<Self> {
        let loader = image.evaluation_loader(ResizeCenterCrop::new(resize, side));
        let loader = loader
            .workers(0)
            .cache(Cache::None)
            .decoding(decoding)
            .build()?;
        let loaded = loader.iter(Pass::evaluation()).next();
        Self::of_rgb(
            loaded.expect("there is an image")?.batch.pixels(),
            side as u32,
        )
    }

    /// A square image. A tiny one is shown enlarged, where JPEG's losses would be seen.
    fn of_rgb(pixels: &[u8], side: u32) -> Result<Self> {
        let (mut file, color) = (Vec::new(), ExtendedColorType::Rgb8);
        match side {
            ..=64 => PngEncoder::new(&mut file).write_image(pixels, side, side, color)?,
            _ => JpegEncoder::new_with_quality(&mut file, 80).encode(pixels, side, side, color)?,
        }
        Ok(Self(file))
    }

    pub fn of_rgba(pixels: &[u8], side: u32) -> Result<Self> {
        let mut file = Vec::new();
        PngEncoder::new(&mut file).write_image(pixels, side, side, ExtendedColorType::Rgba8)?;
        Ok(Self(file))
    }

    pub fn url(&self) -> String {
        let format = image::guess_format(&self.0).unwrap_or(ImageFormat::Png);
        let text = BASE64_STANDARD.encode(&self.0);
        format!("data:{};base64,{text}", format.to_mime_type())
    }
}

impl From<Picture> for String {
    fn from(picture: Picture) -> Self {
        BASE64_STANDARD.encode(picture.0)
    }
}

impl TryFrom<String> for Picture {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

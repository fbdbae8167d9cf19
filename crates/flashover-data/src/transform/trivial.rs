//! TrivialAugment (Müller and Hutter, 2021), over its wide range of strengths.

use rand::RngExt;

use super::{Transform, color};
use crate::{Image, Result, SampleRng};

/// Applies one of 14 operations at one of 31 strengths, as torchvision's `TrivialAugmentWide`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct TrivialAugment;

impl TrivialAugment {
    /// Moves pixels by nearest neighbour, and fills with black.
    pub fn new() -> Self {
        Self
    }
}

const STRONGEST: i32 = 30;

#[derive(Clone, Copy, Debug)]
enum Operation {
    Identity,
    ShearX,
    ShearY,
    TranslateX,
    TranslateY,
    Rotate,
    Brightness,
    Color,
    Contrast,
    Sharpness,
    Posterize,
    Solarize,
    AutoContrast,
    Equalize,
}

use Operation::*;

const OPERATIONS: [Operation; 14] = [
    Identity,
    ShearX,
    ShearY,
    TranslateX,
    TranslateY,
    Rotate,
    Brightness,
    Color,
    Contrast,
    Sharpness,
    Posterize,
    Solarize,
    AutoContrast,
    Equalize,
];

impl Transform for TrivialAugment {
    fn apply(&self, image: Image, rng: &mut SampleRng) -> Result<Image> {
        let operation = OPERATIONS[rng.random_range(0..OPERATIONS.len())];
        let sign = if rng.random() { 1 } else { -1 };
        Ok(operation.apply(image, sign * rng.random_range(0..=STRONGEST)))
    }
}

impl Operation {
    /// An operation that has no direction ignores the sign of `strength`.
    fn apply(self, mut image: Image, strength: i32) -> Image {
        let amount = f64::from(strength) / f64::from(STRONGEST);
        let factor = (1.0 + 0.99 * amount) as f32;
        let shift = (32.0 * amount).trunc();
        match self {
            Identity => {}
            ShearX => return warp(&image, [[1.0, 0.99 * amount, 0.0], [0.0, 1.0, 0.0]]),
            ShearY => return warp(&image, [[1.0, 0.0, 0.0], [0.99 * amount, 1.0, 0.0]]),
            TranslateX => return warp(&image, [[1.0, 0.0, -shift], [0.0, 1.0, 0.0]]),
            TranslateY => return warp(&image, [[1.0, 0.0, 0.0], [0.0, 1.0, -shift]]),
            Rotate => {
                let (sin, cos) = (135.0 * amount).to_radians().sin_cos();
                let [x, y] = image.size().map(|side| side as f64 / 2.0);
                let about_centre = |[a, b]: [f64; 2], centre| [a, b, centre - a * x - b * y];
                return warp(
                    &image,
                    [about_centre([cos, -sin], x), about_centre([sin, cos], y)],
                );
            }
            Brightness => color::brightness(&mut image, factor),
            Color => color::saturation(&mut image, factor),
            Contrast => color::contrast(&mut image, factor),
            Sharpness => color::sharpness(&mut image, factor),
            Posterize => {
                let dropped_bits = (6.0 * amount.abs()).round() as u32;
                color::map_levels(&mut image, |level| level >> dropped_bits << dropped_bits);
            }
            Solarize => {
                let threshold = 255.0 - 8.5 * f64::from(strength.abs());
                let solarize = |level: u8| {
                    if f64::from(level) < threshold {
                        level
                    } else {
                        !level
                    }
                };
                color::map_levels(&mut image, solarize);
            }
            AutoContrast => color::auto_contrast(&mut image),
            Equalize => color::equalize(&mut image),
        }
        image
    }
}

/// Gives each pixel the colour found where the affine map `to_source` takes its centre.
fn warp(image: &Image, to_source: [[f64; 3]; 2]) -> Image {
    let [width, height] = image.size();
    let mut warped = Image::black(image.size());
    // In 16.16 fixed point, as Pillow does it.
    let fixed = |value: f64| (value * 65536.0 + 0.5).floor() as i64;
    let maps = to_source.map(|[a, b, c]| [a, b, c + 0.5 * (a + b)].map(fixed));
    for (y, row) in warped.rgb_mut().chunks_exact_mut(width).enumerate() {
        for (x, pixel) in row.iter_mut().enumerate() {
            // A negative coordinate wraps round to a huge one.
            let [x, y] = maps.map(|[a, b, c]| ((a * x as i64 + b * y as i64 + c) >> 16) as usize);
            if x < width && y < height {
                *pixel = image.rgb()[y * width + x];
            }
        }
    }
    warped
}

//! Transforms that choose which part of an image is kept.

use rand::RngExt;

use super::{Transform, random_sides, round};
use crate::lazy::check_size;
use crate::{Image, Interpolation, LazyImage, Rect, Result, SampleRng};

/// Cuts out a part of random area and shape, and resizes it to a square.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RandomResizedCrop {
    size: usize,
    scale: [f64; 2],
    ratio: [f64; 2],
    interpolation: Interpolation,
}

impl RandomResizedCrop {
    /// Gives images of `size × size` pixels.
    pub fn new(size: usize) -> Self {
        Self {
            size,
            scale: [0.08, 1.0],
            ratio: [3.0 / 4.0, 4.0 / 3.0],
            interpolation: Interpolation::default(),
        }
    }

    /// The least and the greatest share of the area that is kept (0.08 and 1).
    pub fn scale(self, min: f64, max: f64) -> Self {
        Self {
            scale: [min, max],
            ..self
        }
    }

    /// The least and the greatest ratio of width to height (3/4 and 4/3).
    pub fn ratio(self, min: f64, max: f64) -> Self {
        Self {
            ratio: [min, max],
            ..self
        }
    }

    /// The filter (bilinear).
    pub fn interpolation(self, interpolation: Interpolation) -> Self {
        Self {
            interpolation,
            ..self
        }
    }

    /// Draws the part to keep of an image of `width × height` pixels.
    pub fn draw(&self, width: usize, height: usize, rng: &mut SampleRng) -> Rect {
        for _ in 0..10 {
            let sides = random_sides(width * height, self.scale, self.ratio, rng);
            if (1..=width).contains(&sides[0]) && (1..=height).contains(&sides[1]) {
                let top = rng.random_range(0..=height - sides[1]);
                let left = rng.random_range(0..=width - sides[0]);
                return Rect {
                    left,
                    top,
                    ..Rect::whole(sides)
                };
            }
        }
        // The largest central part whose ratio is allowed.
        let sides = [
            round(height as f64 * self.ratio[1]).max(1).min(width),
            round(width as f64 / self.ratio[0]).max(1).min(height),
        ];
        Rect {
            left: (width - sides[0]) / 2,
            top: (height - sides[1]) / 2,
            ..Rect::whole(sides)
        }
    }
}

impl Transform for RandomResizedCrop {
    fn apply(&self, image: Image, rng: &mut SampleRng) -> Result<Image> {
        self.apply_lazy((&image).into(), rng)
    }

    fn apply_lazy(&self, image: LazyImage<'_>, rng: &mut SampleRng) -> Result<Image> {
        let rect = self.draw(image.width(), image.height(), rng);
        image.resized_crop(rect, [self.size; 2], self.interpolation)
    }
}

/// Resizes the shorter side and cuts out the central square, padded with black if it is larger.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ResizeCenterCrop {
    resize: usize,
    size: usize,
    interpolation: Interpolation,
    stretches: bool,
}

impl ResizeCenterCrop {
    /// Makes the shorter side `resize` pixels long, and keeps `size × size` of them.
    pub fn new(resize: usize, size: usize) -> Self {
        Self {
            resize,
            size,
            interpolation: Interpolation::default(),
            stretches: false,
        }
    }

    /// Whether both sides become `resize` long, whatever the image's proportions.
    pub fn stretch(self, stretches: bool) -> Self {
        Self { stretches, ..self }
    }

    /// The filter (bilinear).
    pub fn interpolation(self, interpolation: Interpolation) -> Self {
        Self {
            interpolation,
            ..self
        }
    }
}

impl Transform for ResizeCenterCrop {
    fn apply(&self, image: Image, rng: &mut SampleRng) -> Result<Image> {
        self.apply_lazy((&image).into(), rng)
    }

    fn apply_lazy(&self, image: LazyImage<'_>, _: &mut SampleRng) -> Result<Image> {
        check_size([self.size; 2])?;
        check_size([self.resize; 2])?;
        let shorter = image.width().min(image.height());
        let resized = [image.width(), image.height()].map(|side| match self.stretches {
            true => self.resize,
            false => side * self.resize / shorter,
        });
        let window = resized.map(|side| {
            let start = round(side.saturating_sub(self.size) as f64 / 2.0);
            start..start + side.min(self.size)
        });
        let centre = image.cropped_resize(resized, window, self.interpolation)?;
        if centre.size() == [self.size; 2] {
            return Ok(centre);
        }
        let mut padded = Image::black([self.size; 2]);
        let corner = centre.size().map(|side| (self.size - side) / 2);
        padded.paste(&centre, Rect::whole(centre.size()), corner);
        Ok(padded)
    }

    fn is_random(&self) -> bool {
        false
    }
}

/// Pads every side with black, and cuts out a random part of the original size.
#[derive(Clone, Copy, Debug)]
pub struct PadCrop {
    padding: usize,
}

impl PadCrop {
    /// Moves the image by up to `padding` pixels each way.
    pub fn new(padding: usize) -> Self {
        Self { padding }
    }
}

impl Transform for PadCrop {
    fn apply(&self, image: Image, rng: &mut SampleRng) -> Result<Image> {
        let offsets = [(); 2].map(|()| rng.random_range(0..=2 * self.padding));
        let [left, top] = offsets.map(|offset| offset.saturating_sub(self.padding));
        let corner = offsets.map(|offset| self.padding.saturating_sub(offset));
        let width = image.width().saturating_sub(left + corner[0]);
        let height = image.height().saturating_sub(top + corner[1]);
        let mut moved = Image::black(image.size());
        if width > 0 {
            moved.paste(
                &image,
                Rect {
                    left,
                    top,
                    width,
                    height,
                },
                corner,
            );
        }
        Ok(moved)
    }
}

/// Like [`PadCrop`], but pads with the image's own reflection about its edge.
#[derive(Clone, Copy, Debug)]
pub struct ReflectCrop {
    padding: usize,
}

impl ReflectCrop {
    /// Moves the image by up to `padding` pixels each way.
    pub fn new(padding: usize) -> Self {
        Self { padding }
    }

    /// For each of `len` places along an axis, the one `shift` later, reflected at the ends.
    #[doc(hidden)]
    pub fn places(len: usize, shift: isize) -> impl Iterator<Item = usize> {
        let period = (2 * len.saturating_sub(1)).max(1);
        (0..len).map(move |place| {
            let place = (place.cast_signed() + shift).unsigned_abs() % period;
            place.min(period - place)
        })
    }
}

impl Transform for ReflectCrop {
    fn apply(&self, image: Image, rng: &mut SampleRng) -> Result<Image> {
        let [columns, rows] = image.size().map(|len| {
            let shift = rng
                .random_range(0..=2 * self.padding)
                .wrapping_sub(self.padding);
            Vec::from_iter(Self::places(len, shift.cast_signed()))
        });
        let mut moved = Image::black(image.size());
        for (to, row) in moved.rows_mut(Rect::whole(image.size())).zip(rows) {
            let from = &image.rgb()[row * image.width()..];
            (to.iter_mut().zip(&columns)).for_each(|(to, &column)| *to = from[column]);
        }
        Ok(moved)
    }
}

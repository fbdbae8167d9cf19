//! A small window of pixels that is read where it lies, and normalised in registers.

use std::ops::Range;

use super::Source;
use crate::Element;
use crate::simd::Simd;

/// Evaluates `$body` with the type and the `IS_SCALED` of a source that fits registers.
macro_rules! with_form {
    ($source:expr, |$type:ident, $is_scaled:ident| $body:expr) => {
        match ($source.values.half(), $source.terms) {
            (None, None) => with_form!($type = f32, $is_scaled = false, $body),
            (None, Some(_)) => with_form!($type = f32, $is_scaled = true, $body),
            (Some(_), None) => with_form!($type = ::half::bf16, $is_scaled = false, $body),
            (Some(_), Some(_)) => with_form!($type = ::half::bf16, $is_scaled = true, $body),
        }
    };
    ($type:ident = $element:ty, $is_scaled:ident = $value:literal, $body:expr) => {{
        type $type = $element;
        const $is_scaled: bool = $value;
        $body
    }};
}
pub(super) use with_form;

/// Some channels of `H × W` pixels. `IS_SCALED` says whether the source has a scale and a shift.
pub(super) struct Window<'a, E, const H: usize, const W: usize, const IS_SCALED: bool> {
    source: Source<'a>,
    shape: [usize; 4],
    first_channel: usize,
    zeros: Vec<E>,
    pixels: [[*const E; W]; H],
    /// Padding is clamped to zero, whatever it is shifted by.
    bounds: [[[f32; 2]; W]; H],
}

impl<'a, E: Element, const H: usize, const W: usize, const IS_SCALED: bool>
    Window<'a, E, H, W, IS_SCALED>
{
    pub(super) fn new(source: Source<'a>, shape: [usize; 4], channels: Range<usize>) -> Self {
        assert!(source.holds(shape));
        assert!(channels.end <= shape[3] && source.terms.is_some() == IS_SCALED);
        assert!(source.fits_registers() && source.values.half() == E::HALF);
        let zeros = vec![E::default(); channels.len()];
        Self {
            source,
            shape,
            first_channel: channels.start,
            pixels: [[zeros.as_ptr(); W]; H],
            zeros,
            bounds: [[[0.0; 2]; W]; H],
        }
    }

    /// Moves it to an image, a row and a column. The last two wrap around below zero.
    #[inline(always)]
    pub(super) fn place(&mut self, [image, top, left]: [usize; 3]) {
        let (
            [_, height, width, _],
            Source {
                values,
                pitch,
                bounds,
                ..
            },
        ) = (self.shape, self.source);
        let first = values
            .as_ptr()
            .cast::<E>()
            .wrapping_add(image * height * width * pitch + self.first_channel);
        for dy in 0..H {
            let y = top.wrapping_add(dy);
            let line = first.wrapping_add(y.wrapping_mul(width * pitch));
            for dx in 0..W {
                let x = left.wrapping_add(dx);
                let is_inside = (y < height) & (x < width);
                let pixel = line.wrapping_add(x.wrapping_mul(pitch));
                self.pixels[dy][dx] = if is_inside {
                    pixel
                } else {
                    self.zeros.as_ptr()
                };
                if IS_SCALED {
                    self.bounds[dy][dx] = if is_inside { bounds } else { [0.0; 2] };
                }
            }
        }
    }

    /// The scale and the shift of a vector of its channels.
    #[inline(always)]
    pub(super) fn terms<S: Simd>(&self, simd: S, column: usize) -> [S::Vector; 2] {
        let mut vectors = [simd.splat(0.0); 2];
        if let (true, Some(terms)) = (IS_SCALED, self.source.terms) {
            for index in 0..2 {
                let from = &terms[index][self.first_channel + column..][..S::LANES];
                // SAFETY: `from` was just sliced to one vector.
                vectors[index] = unsafe { simd.load(from.as_ptr()) };
            }
        }
        vectors
    }

    /// # Safety
    /// It was placed in one of the images, and its channels have a whole vector at `column`.
    #[inline(always)]
    pub(super) unsafe fn load<S: Simd>(
        &self,
        simd: S,
        [y, x]: [usize; 2],
        column: usize,
        [scale, shift]: [S::Vector; 2],
    ) -> S::Vector {
        let (value, [least, most]) = (
            // SAFETY: each pointer is to the window's channels, in `zeros` or in a pixel that the
            // source holds.
            unsafe { simd.load_as(self.pixels[y][x].add(column), None) },
            self.bounds[y][x],
        );
        match IS_SCALED {
            true => simd.clamp(
                simd.add(simd.mul(value, scale), shift),
                simd.splat(least),
                simd.splat(most),
            ),
            false => value,
        }
    }
}

//! From planes of samples to RGB, with libjpeg's interpolation and rounding.

use std::ops::Range;

use super::header::Header;
use super::idct::Plane;
use crate::simd::vectorized;
use crate::{Image, Rect};

/// The part `rect` of an image of `size`, whose colour has a sample for each `ratio` pixels.
pub(super) fn to_rgb(planes: &[Plane], ratio: [usize; 2], size: [usize; 2], rect: Rect) -> Image {
    let mut image = Image::black([rect.width, rect.height]);
    let mut upsamplers = [(); 2].map(|()| Upsampler::new(ratio, size, rect));
    vectorized(
        #[inline(always)]
        || {
            for (row, y) in image.rgb_mut().chunks_exact_mut(rect.width).zip(rect.top..) {
                let luma = planes[0].row(y, rect.left..rect.right());
                if let ([_, cb, cr], [blue, red]) = (planes, &mut upsamplers) {
                    convert(luma, blue.row(cb, y), red.row(cr, y), row);
                } else {
                    row.iter_mut()
                        .zip(luma)
                        .for_each(|(pixel, &grey)| *pixel = [grey; 3]);
                }
            }
        },
    );
    image
}

/// Whole planes in any sampling, as `[row][column][component]`. With `is_ycbcr`, the first three
/// become RGB.
pub(super) fn interleave(header: &Header<'_>, planes: &[Plane], is_ycbcr: bool) -> Vec<u8> {
    let (size, channels) = (header.size, planes.len());
    let upsampler = |component| Upsampler::new(header.ratio(component), size, Rect::whole(size));
    let mut upsamplers: Vec<_> = header.components.iter().map(upsampler).collect();
    let mut pixels = vec![0; size[0] * size[1] * channels];
    vectorized(
        #[inline(always)]
        || {
            for (y, row) in pixels.chunks_exact_mut(size[0] * channels).enumerate() {
                let mut rows = [&[][..]; 4];
                for ((row, upsampler), plane) in rows.iter_mut().zip(&mut upsamplers).zip(planes) {
                    *row = upsampler.row(plane, y);
                }
                if is_ycbcr && channels == 3 {
                    convert(rows[0], rows[1], rows[2], row.as_chunks_mut().0);
                    continue;
                }
                for (channel, values) in rows[..channels].iter().enumerate() {
                    for (pixel, &value) in row.chunks_exact_mut(channels).zip(*values) {
                        pixel[channel] = value;
                    }
                }
                if is_ycbcr {
                    for [luma, blue, red, _] in row.as_chunks_mut().0 {
                        [*luma, *blue, *red] = ycbcr_to_rgb([*luma, *blue, *red]);
                    }
                }
            }
        },
    );
    pixels
}

/// Pixels that are converted side by side.
const RUN: usize = 32;

#[inline(always)]
fn convert(luma: &[u8], blue: &[u8], red: &[u8], row: &mut [[u8; 3]]) {
    let len = row.len();
    if len < RUN {
        return convert_run(luma, blue, red, row);
    }
    // The last run overlaps the one before it, which beats finishing pixel by pixel.
    for run in 0..len.div_ceil(RUN) {
        let start = (run * RUN).min(len - RUN);
        convert_run(
            &luma[start..][..RUN],
            &blue[start..][..RUN],
            &red[start..][..RUN],
            &mut row[start..][..RUN],
        );
    }
}

#[inline(always)]
fn convert_run(luma: &[u8], blue: &[u8], red: &[u8], row: &mut [[u8; 3]]) {
    for (((pixel, &luma), &blue), &red) in row.iter_mut().zip(luma).zip(blue).zip(red) {
        let (blue, red) = (i32::from(blue) - 128, i32::from(red) - 128);
        let channel =
            |offset: i32| (i16::from(luma) + ((offset + 32768) >> 16) as i16).clamp(0, 255) as u8;
        *pixel = [
            channel(91881 * red),
            channel(-22554 * blue - 46802 * red),
            channel(116_130 * blue),
        ];
    }
}

#[inline(always)]
pub(in crate::decode) fn ycbcr_to_rgb([luma, blue, red]: [u8; 3]) -> [u8; 3] {
    let mut run = [[0; 3]];
    convert_run(&[luma], &[blue], &[red], &mut run);
    run[0]
}

/// Gives each pixel three quarters of its nearest colour sample and one of the next, on each
/// subsampled axis.
struct Upsampler {
    ratio: [usize; 2],
    /// Like libjpeg, it only repeats samples at rarer ratios, and where a row has two or fewer.
    repeats: bool,
    last_row: usize,
    pixels: Range<usize>,
    /// The columns of samples that are read.
    samples: Range<usize>,
    /// Their values between two rows, times 4, after a spare one.
    sums: Vec<u16>,
    row: Vec<u8>,
}

impl Upsampler {
    fn new(ratio: [usize; 2], size: [usize; 2], rect: Rect) -> Self {
        let margin = ratio[0] - 1;
        let end = size[0].min(rect.right() + margin).div_ceil(ratio[0]);
        let samples = rect.left.saturating_sub(margin) / ratio[0]..end;
        Self {
            ratio,
            repeats: match ratio {
                [1, 1 | 2] => false,
                [2, 1 | 2] => size[0] <= 4,
                _ => true,
            },
            last_row: size[1].div_ceil(ratio[1]) - 1,
            pixels: rect.left..rect.right(),
            sums: vec![0; samples.len() + 2],
            row: vec![0; ratio[0] * samples.len()],
            samples,
        }
    }

    #[cold]
    fn repeated(&mut self, plane: &Plane, row: usize) -> &[u8] {
        let samples = plane.row(row, self.samples.clone());
        for (value, x) in self.row.iter_mut().zip(self.pixels.clone()) {
            *value = samples[x / self.ratio[0] - self.samples.start];
        }
        &self.row[..self.pixels.len()]
    }

    #[inline(always)]
    fn row<'a>(&'a mut self, plane: &'a Plane, y: usize) -> &'a [u8] {
        let near = y / self.ratio[1];
        let far = match self.ratio {
            [1, 1] => return plane.row(y, self.pixels.clone()),
            _ if self.repeats => return self.repeated(plane, near),
            [_, 1] => near,
            _ if y.is_multiple_of(2) => near.saturating_sub(1),
            _ => self.last_row.min(near + 1),
        };
        let (near, far) = (
            plane.row(near, self.samples.clone()),
            plane.row(far, self.samples.clone()),
        );
        let (sums, len) = (self.sums.as_mut_slice(), near.len());
        for ((sum, &near), &far) in sums[1..].iter_mut().zip(near).zip(far) {
            *sum = 3 * u16::from(near) + u16::from(far);
        }
        // Neighbours round in turn down and up, so that neither way wins.
        if self.ratio[0] == 1 {
            let bias = 1 + y as u16 % 2;
            for (value, sum) in self.row.iter_mut().zip(&sums[1..]) {
                *value = ((sum + bias) >> 2) as u8;
            }
        } else {
            let bias = if self.ratio[1] == 1 { [4, 8] } else { [8, 7] };
            (sums[0], sums[len + 1]) = (sums[1], sums[len]);
            let around = sums.iter().zip(&sums[1..]).zip(&sums[2..]);
            for (pair, ((left, own), right)) in self.row.as_chunks_mut().0.iter_mut().zip(around) {
                *pair = [
                    (3 * own + left + bias[0]) >> 4,
                    (3 * own + right + bias[1]) >> 4,
                ]
                .map(|value| value as u8);
            }
        }
        &self.row[self.pixels.start - self.ratio[0] * self.samples.start..][..self.pixels.len()]
    }
}

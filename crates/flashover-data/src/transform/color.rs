//! Changes of colour and tone, rounded as Pillow rounds them.

use crate::Image;

fn grey([red, green, blue]: [u8; 3]) -> u8 {
    let sum = 19595 * u32::from(red) + 38470 * u32::from(green) + 7471 * u32::from(blue);
    ((sum + 0x8000) >> 16) as u8
}

/// `base` at a factor of 0, `value` at 1, and beyond it above that.
fn blend(base: u8, value: u8, factor: f32) -> u8 {
    (f32::from(base) + factor * (f32::from(value) - f32::from(base))) as u8
}

pub(super) fn map_levels(image: &mut Image, new_level: impl Fn(u8) -> u8) {
    let table: [u8; 256] = std::array::from_fn(|level| new_level(level as u8));
    for value in image.pixels_mut() {
        *value = table[usize::from(*value)];
    }
}

pub(super) fn brightness(image: &mut Image, factor: f32) {
    map_levels(image, |level| blend(0, level, factor));
}

pub(super) fn contrast(image: &mut Image, factor: f32) {
    let sum: u64 = image
        .rgb()
        .iter()
        .map(|&pixel| u64::from(grey(pixel)))
        .sum();
    let mean = (sum as f64 / image.rgb().len() as f64 + 0.5) as u8;
    map_levels(image, |level| blend(mean, level, factor));
}

pub(super) fn saturation(image: &mut Image, factor: f32) {
    for pixel in image.rgb_mut() {
        let base = grey(*pixel);
        *pixel = pixel.map(|value| blend(base, value, factor));
    }
}

/// Blends with a smoothed copy. The border has no full neighbourhood, and stays.
pub(super) fn sharpness(image: &mut Image, factor: f32) {
    let row_len = 3 * image.width();
    let original = image.pixels().to_vec();
    let rows = image.pixels_mut().chunks_exact_mut(row_len).skip(1);
    for (row, around) in rows.zip(original.windows(3 * row_len).step_by(row_len)) {
        for (x, value) in row[..row_len - 3].iter_mut().enumerate().skip(3) {
            let column = |x| {
                (0..3)
                    .map(|y| u32::from(around[y * row_len + x]))
                    .sum::<u32>()
            };
            let sum = column(x - 3) + column(x) + column(x + 3) + 4 * u32::from(*value);
            *value = blend(((2 * sum + 13) / 26) as u8, *value, factor);
        }
    }
}

/// Stretches each channel to the full range.
pub(super) fn auto_contrast(image: &mut Image) {
    map_channels(image, |counts| {
        let low = counts.iter().position(|&count| count > 0)? as f64;
        let high = counts.iter().rposition(|&count| count > 0)? as f64;
        let scale = 255.0 / (high - low);
        (high > low)
            .then(|| std::array::from_fn(|level| (level as f64 * scale - low * scale) as u8))
    });
}

/// Flattens each channel's histogram.
pub(super) fn equalize(image: &mut Image) {
    map_channels(image, |counts| {
        let brightest = counts.iter().rfind(|&&count| count > 0)?;
        let step = (counts.iter().sum::<usize>() - brightest) / 255;
        let mut below = step / 2;
        (step > 0).then(|| {
            counts.map(|count| {
                let level = (below / step).min(255) as u8;
                below += count;
                level
            })
        })
    });
}

/// Maps each channel through the table, if any, that its histogram gives.
fn map_channels(image: &mut Image, table: impl Fn([usize; 256]) -> Option<[u8; 256]>) {
    for channel in 0..3 {
        let mut counts = [0; 256];
        for pixel in image.rgb() {
            counts[usize::from(pixel[channel])] += 1;
        }
        if let Some(table) = table(counts) {
            for pixel in image.rgb_mut() {
                pixel[channel] = table[usize::from(pixel[channel])];
            }
        }
    }
}

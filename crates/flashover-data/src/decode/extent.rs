//! How far the values of deep images reach, and the range that holds them.

use super::ValueRange;

/// Floats beyond this mark missing data, as infinities do.
const LARGEST: f32 = 1e30;

/// Merging is commutative and associative, so the order of the images does not matter.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Extent {
    /// At most 0.
    least: f32,
    /// At least 0.
    most: f32,
    has_fractions: bool,
}

impl Extent {
    /// What floats can reach.
    pub const UNBOUNDED: Self = Self {
        least: -LARGEST,
        most: LARGEST,
        has_fractions: true,
    };

    pub fn of(values: impl IntoIterator<Item = f32>) -> Self {
        let real = values.into_iter().filter(|value| value.abs() <= LARGEST);
        let extents = real.map(|value| Self {
            least: value,
            most: value,
            // Only small values make it matter, and the cast is faster than `fract`.
            has_fractions: value != value as i32 as f32,
        });
        extents.fold(Self::default(), Self::merge)
    }

    pub fn merge(self, other: Self) -> Self {
        Self {
            least: self.least.min(other.least),
            most: self.most.max(other.most),
            has_fractions: self.has_fractions || other.has_fractions,
        }
    }

    /// Its ends are round numbers, so that other images of the same source get the same range.
    pub fn range(self) -> ValueRange {
        let high = if self.has_fractions && (1.0..=64.0).contains(&self.most) {
            // 255 would leave standardised values, or depths in metres, a few grey levels.
            power_of_two(self.most)
        } else {
            let usual = [1.0, 255.0, 1023.0, 4095.0, 16383.0, 65535.0];
            let high = usual.into_iter().find(|&high| high >= self.most);
            high.unwrap_or_else(|| power_of_two(self.most))
        };
        // Less than a grey level below zero is noise.
        let is_signed = -self.least > high / 256.0;
        let low = if is_signed {
            -power_of_two(-self.least)
        } else {
            0.0
        };
        ValueRange::Between([low, high])
    }
}

/// The smallest power of two that is at least `value`, which is positive.
fn power_of_two(value: f32) -> f32 {
    f64::from(value).log2().ceil().exp2() as f32
}

//! Random erasing (Zhong et al., 2017).

use rand::RngExt;

use super::{Transform, random_sides};
use crate::{Image, Rect, Result, SampleRng};

/// Paints over a random rectangle of 2% to 33% of the area, in some of the images.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RandomErasing {
    probability: f64,
    color: [u8; 3],
}

impl RandomErasing {
    /// Erases in a share `probability` of the images.
    pub fn new(probability: f64) -> Self {
        Self {
            probability,
            color: [124, 116, 104],
        }
    }

    /// The paint. The default is ImageNet's mean, which normalises to the 0 that torchvision writes.
    pub fn color(self, color: [u8; 3]) -> Self {
        Self { color, ..self }
    }
}

impl Transform for RandomErasing {
    fn apply(&self, mut image: Image, rng: &mut SampleRng) -> Result<Image> {
        if rng.random::<f64>() >= self.probability {
            return Ok(image);
        }
        let area = image.width() * image.height();
        for _ in 0..10 {
            let [height, width] = random_sides(area, [0.02, 0.33], [0.3, 3.3], rng);
            if width < image.width() && height < image.height() {
                let top = rng.random_range(0..=image.height() - height);
                let left = rng.random_range(0..=image.width() - width);
                let rows = image.rows_mut(Rect {
                    left,
                    top,
                    width,
                    height,
                });
                rows.for_each(|row| row.fill(self.color));
                break;
            }
        }
        Ok(image)
    }
}

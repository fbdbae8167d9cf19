//! Mixup (Zhang et al., 2018) and cutmix (Yun et al., 2019), as torchvision does them: one draw for
//! the whole batch, and each image is mixed with the one before it.

use rand::RngExt;
use rand_distr::{Beta, Distribution};

use super::PixelBatch;
use crate::{Error, Result, SampleRng};

#[derive(Clone, Copy)]
pub(super) struct Mixer {
    mixup: Option<Beta<f64>>,
    cutmix: Option<Beta<f64>>,
}

impl Mixer {
    pub fn new(mixup: f64, cutmix: f64) -> Result<Self> {
        let distribution = |name: &str, alpha: f64| match Beta::new(alpha, alpha) {
            Ok(beta) if alpha.is_finite() => Ok(Some(beta)),
            _ if alpha == 0.0 => Ok(None),
            _ => Err(Error::bad_input(format!(
                "{name} takes an alpha of 0 or more, not {alpha}"
            ))),
        };
        Ok(Self {
            mixup: distribution("mixup", mixup)?,
            cutmix: distribution("cutmix", cutmix)?,
        })
    }

    /// With both on, each batch gets one of the two.
    pub fn apply(&self, batch: &mut PixelBatch, rng: &mut SampleRng) {
        match (self.mixup, self.cutmix) {
            _ if batch.len() < 2 => {}
            (Some(beta), cutmix) if cutmix.is_none() || rng.random() => {
                mixup(batch, beta.sample(rng) as f32);
            }
            (_, Some(beta)) => cutmix(batch, beta.sample(rng), rng),
            (_, None) => {}
        }
    }
}

fn mixup(batch: &mut PixelBatch, own_share: f32) {
    let own = (own_share * 65536.0).round() as u32;
    with_predecessors(batch, |image, before| {
        for (value, &other) in image.iter_mut().zip(before) {
            let sum = own * u32::from(*value) + (65536 - own) * u32::from(other);
            *value = ((sum + 32768) >> 16) as u8;
        }
    });
    batch.own_share = own_share;
}

fn cutmix(batch: &mut PixelBatch, own_share: f64, rng: &mut SampleRng) {
    let [_, height, width, _] = batch.shape();
    let [columns, rows] = [width, height].map(|side| {
        let centre = rng.random_range(0..side);
        let reach = (0.5 * (1.0 - own_share).sqrt() * side as f64) as usize;
        centre.saturating_sub(reach)..side.min(centre + reach)
    });
    with_predecessors(batch, |image, before| {
        for row in rows.clone() {
            let part = 3 * (row * width + columns.start)..3 * (row * width + columns.end);
            image[part.clone()].copy_from_slice(&before[part]);
        }
    });
    // The edges may have cut the box, so the labels follow its true area.
    batch.own_share = 1.0 - (columns.len() * rows.len()) as f32 / (width * height) as f32;
}

/// Calls `mix` on each image with the unmixed one before it. The first gets the last.
fn with_predecessors(batch: &mut PixelBatch, mix: impl Fn(&mut [u8], &[u8])) {
    let len = batch.pixels.len() / batch.len();
    let last = batch.pixels[batch.pixels.len() - len..].to_vec();
    for image in (1..batch.len()).rev() {
        let (before, rest) = batch.pixels[(image - 1) * len..].split_at_mut(len);
        mix(&mut rest[..len], before);
    }
    mix(&mut batch.pixels[..len], &last);
}

//! Which images train a new run, and which validate it.

use std::collections::HashSet;

use super::DataRecord;
use crate::images::held_out_count;
use crate::{Error, ImageData, Images, Result, Split};

/// The images of a run.
#[derive(Clone, Debug)]
pub struct Division {
    /// Those that train.
    pub training: Images,
    /// Those that validate, if any do.
    pub validation: Option<Images>,
    /// The split that those come from: `Train` if they are held out of it.
    pub source: Split,
    /// How many of that split's images do not validate, because they have trained the weights.
    pub already_trained: usize,
}

impl Division {
    /// Validates on `source`, or on `share` of each class if that is the training split. An image
    /// that has trained the weights of `earlier` never validates.
    pub fn new(data: &ImageData, source: Split, share: f64, earlier: &DataRecord) -> Result<Self> {
        let all = data.split(Split::Train)?;
        if source != Split::Train {
            let offered = data.split(source)?;
            let validation = earlier.untrained(&offered);
            return Ok(Self {
                already_trained: offered.len() - validation.len(),
                ..Self::of([all, validation], source)
            });
        }
        if share == 0.0 {
            return Ok(Self::of([all.clone(), all.select([])], source));
        }
        let division = Self {
            already_trained: all.len() - earlier.untrained(&all).len(),
            ..Self::of(all.hold_out(share, |it| !earlier.has_trained(it)), source)
        };
        if division.validation.is_none() && division.already_trained == 0 {
            let origin = all.store.origin().display();
            if all.groups().is_some() {
                let cause = format!(
                    "no group of {origin} can be spared for validation: a class would be left without training images"
                );
                let help =
                    "name another column with --group-column, or `none`; or use `--val-split 0`";
                return Err(Error::bad_input(cause).help(help));
            }
            let cause = format!("no class of {origin} has an image to spare for validation");
            return Err(Error::bad_input(cause).help("add images, or use `--val-split 0`"));
        }
        Ok(division)
    }

    /// Validates on one `fold` of the training split, less any image that has trained the weights of
    /// `earlier`, and trains on the rest.
    pub fn of_fold(
        data: &ImageData,
        [fold, folds]: [usize; 2],
        earlier: &DataRecord,
    ) -> Result<Self> {
        let all = data.split(Split::Train)?;
        let of_images = all.folds(folds)?;
        let held = all.filter(of_images.iter().map(|&it| it == fold));
        let validation = earlier.untrained(&held);
        let items: HashSet<_> = validation.samples.iter().map(|it| it.item).collect();
        let rest = all.filter(all.samples.iter().map(|it| !items.contains(&it.item)));
        Ok(Self {
            already_trained: held.len() - validation.len(),
            ..Self::of([rest, validation], Split::Train)
        })
    }

    /// The division of a run of format 1, which stored its share and no record. Its test split
    /// validated for want of another, and its hold-out went by names alone.
    pub fn of_format_1(data: &ImageData, share: f64) -> Result<Self> {
        let all = data.split(Split::Train)?;
        let known_names = ["val", "valid", "validation", "test"];
        for split in [Split::Validation, Split::Test] {
            let is_known = |folder: &std::path::Path| {
                let name = folder.file_name().unwrap_or_default();
                known_names.iter().any(|it| name.eq_ignore_ascii_case(it))
            };
            if data.has_own(split) && data.folder(split).is_none_or(is_known) {
                return Ok(Self::of([all, data.split(split)?], split));
            }
        }
        let mut is_held = vec![false; all.len()];
        for class in all.by_class() {
            let held = &class[..held_out_count(class.len(), share)];
            held.iter().for_each(|&index| is_held[index] = true);
        }
        let sides = [false, true].map(|side| all.filter(is_held.iter().map(|&held| held == side)));
        Ok(Self::of(sides, Split::Train))
    }

    pub(super) fn of([training, validation]: [Images; 2], source: Split) -> Self {
        Self {
            training,
            validation: Some(validation).filter(|images| !images.is_empty()),
            source,
            already_trained: 0,
        }
    }

    /// The same images, labelled by the place of their class's name in `classes`.
    pub fn relabel(self, classes: &[String]) -> Result<Self> {
        let validation = self.validation.map(|images| images.relabel(classes));
        Ok(Self {
            training: self.training.relabel(classes)?,
            validation: validation.transpose()?,
            ..self
        })
    }
}

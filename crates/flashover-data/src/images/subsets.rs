//! Parts of a list of images, and other orders of it.

use std::collections::HashMap;
use std::sync::Arc;

use super::fingerprint::Fingerprint;
use super::{Images, Packed, Store};
use crate::random::stable_hash;
use crate::{Error, Result};

impl Images {
    /// At most `count` of the images, as a fixed sample across the classes.
    #[must_use]
    pub fn sample(&self, count: usize) -> Self {
        match count < self.len() {
            true => self.interleaved().select(0..count),
            false => self.clone(),
        }
    }

    /// The images at these places, in this order.
    ///
    /// # Panics
    /// If there is no such place.
    #[must_use]
    pub fn select(&self, indices: impl IntoIterator<Item = usize>) -> Self {
        Self {
            samples: indices.into_iter().map(|at| self.samples[at]).collect(),
            skipped: Arc::default(),
            ..self.clone()
        }
    }

    /// The images whose flag is set.
    pub(crate) fn filter(&self, flags: impl IntoIterator<Item = bool>) -> Self {
        let places = flags.into_iter().enumerate();
        self.select(places.filter_map(|(index, flag)| flag.then_some(index)))
    }

    /// The places of each class's images, sorted by the hashes of their names.
    pub(crate) fn by_class(&self) -> Vec<Vec<usize>> {
        let mut classes = vec![Vec::new(); self.classes.len()];
        for (index, label) in self.labels().enumerate() {
            classes[label].push(index);
        }
        for class in &mut classes {
            class.sort_by_cached_key(|&index| self.store.name_hash(self.samples[index].item));
        }
        classes
    }

    /// Splits the images into `[training, held out]`. Of each class it holds out the `share` whose
    /// names hash lowest, among those that are `eligible`, with all their copies.
    pub(crate) fn hold_out(&self, share: f64, eligible: impl Fn(Fingerprint) -> bool) -> [Self; 2] {
        #[derive(Clone, Copy, PartialEq)]
        enum Copies {
            Labelled(u32),
            /// An image with two labels cannot say whether a model is right.
            Conflicting,
            Counted,
            Held,
        }
        if self.groups.is_some() {
            let is_held = self.held_out_groups(share, eligible);
            return [false, true].map(|side| self.filter(is_held.iter().map(|&it| it == side)));
        }
        let fingerprints: Vec<_> = self.fingerprints().collect();
        let mut groups = HashMap::with_capacity(self.len());
        for (&fingerprint, label) in fingerprints.iter().zip(self.label_ids()) {
            let group = groups.entry(fingerprint).or_insert(Copies::Labelled(label));
            if *group != Copies::Labelled(label) {
                *group = Copies::Conflicting;
            }
        }
        for class in self.by_class() {
            let mut distinct: Vec<_> = class.into_iter().map(|at| fingerprints[at]).collect();
            distinct.retain(|&it| {
                matches!(
                    groups.insert(it, Copies::Counted),
                    Some(Copies::Labelled(_))
                )
            });
            let count = held_out_count(distinct.len(), share);
            let held = distinct.into_iter().filter(|&it| eligible(it)).take(count);
            groups.extend(held.map(|it| (it, Copies::Held)));
        }
        let is_held = || fingerprints.iter().map(|it| groups[it] == Copies::Held);
        [false, true].map(|side| self.filter(is_held().map(|held| held == side)))
    }

    /// The same images in a fixed order, of which every prefix is a stratified sample. Images that
    /// are mixed already, as CIFAR's are, keep their order.
    pub fn interleaved(&self) -> Self {
        let runs = self.samples.chunk_by(|a, b| a.label == b.label).count();
        // A table's rows may be sorted in ways that do not show here.
        if runs > self.classes.len() && !self.is_from_table {
            return self.clone();
        }
        let mut places = Vec::with_capacity(self.len());
        for (label, class) in self.by_class().into_iter().enumerate() {
            // Without it, a sample with fewer images than classes would have the first classes.
            let offset = stable_hash((label as u64).to_le_bytes()) as f64 / 2f64.powi(64);
            let place = |rank: usize| (rank as f64 + offset) / class.len() as f64;
            places.extend(
                class
                    .iter()
                    .enumerate()
                    .map(|(rank, &at)| (place(rank), at)),
            );
        }
        places.sort_by(|a, b| a.0.total_cmp(&b.0));
        self.select(places.into_iter().map(|(_, index)| index))
    }

    /// These images, followed by `other`, which has the same classes.
    pub(crate) fn chain(&self, other: &Self) -> Result<Self> {
        if Arc::ptr_eq(&self.store, &other.store) {
            return Ok(Self {
                samples: [&self.samples[..], &other.samples].concat().into(),
                ..self.select([])
            });
        }
        let store = match (&*self.store, &*other.store) {
            (Store::Packed(first), Store::Packed(second)) => {
                if (first.size, first.channels) != (second.size, second.channels) {
                    let (first, second) = (first.origin.display(), second.origin.display());
                    let cause = format!("the images of {first} and {second} differ in size");
                    return Err(Error::bad_input(cause));
                }
                let mut bytes = Vec::new();
                for (packed, images) in [(first, self), (second, other)] {
                    bytes.extend(images.samples.iter().flat_map(|it| packed.planes(it.item)));
                }
                Store::Packed(Packed {
                    origin: first.origin.clone(),
                    bytes,
                    ..*first
                })
            }
            _ => Store::Files {
                root: Default::default(),
                paths: self.paths().chain(other.paths()).map(Into::into).collect(),
            },
        };
        let labels = self.labels().chain(other.labels());
        Ok(Self::new(store, labels, Arc::clone(&self.classes)))
    }
}

/// How many of a class's images validate. A class of two or more is on both sides.
pub(crate) fn held_out_count(images: usize, share: f64) -> usize {
    match images > 1 && share > 0.0 {
        true => ((images as f64 * share).round() as usize).clamp(1, images - 1),
        false => 0,
    }
}

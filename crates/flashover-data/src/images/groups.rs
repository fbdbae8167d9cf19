//! Hold-outs and folds that keep each group, and the copies of each image, on one side.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::{Fingerprint, Images};
use crate::{Error, Result};

/// Images that must stay in one split: a group, with all copies of its images.
struct Unit {
    places: Vec<usize>,
    /// Its classes, and how many images of each it has.
    counts: Vec<(usize, f64)>,
}

impl Images {
    /// Joins the images by union-find. The units' order depends only on the images' bytes.
    fn units(&self) -> Vec<Unit> {
        let fingerprints: Vec<_> = self.fingerprints().collect();
        let mut parents: Vec<_> = (0..self.len()).collect();
        let root = |parents: &mut [usize], mut place: usize| {
            while parents[place] != place {
                parents[place] = parents[parents[place]];
                place = parents[place];
            }
            place
        };
        let groups = Vec::from_iter(self.groups().into_iter().flatten().map(u64::from));
        for keys in [&fingerprints, &groups] {
            let mut firsts = HashMap::with_capacity(keys.len());
            for (place, key) in keys.iter().enumerate() {
                let first = *firsts.entry(key).or_insert(place);
                let mut pair = [first, place].map(|it| root(&mut parents, it));
                pair.sort_by_key(|&it| fingerprints[it]);
                parents[pair[1]] = pair[0];
            }
        }
        let keyed = (0..self.len()).map(|it| (fingerprints[root(&mut parents, it)], it));
        let mut keyed: Vec<_> = keyed.collect();
        keyed.sort_unstable();
        let unit = |members: &[(Fingerprint, usize)]| {
            let mut counts = BTreeMap::new();
            for &class in members.iter().flat_map(|it| self.tags(it.1)) {
                *counts.entry(class).or_default() += 1.0;
            }
            Unit {
                places: members.iter().map(|it| it.1).collect(),
                counts: counts.into_iter().collect(),
            }
        };
        keyed.chunk_by(|a, b| a.0 == b.0).map(unit).collect()
    }

    /// Whether each image is held out: whole groups, all of whose images are `eligible`, as near
    /// to `share` of each class as they allow. Every class keeps an image to train on.
    pub(super) fn held_out_groups(
        &self,
        share: f64,
        eligible: impl Fn(Fingerprint) -> bool,
    ) -> Vec<bool> {
        let (fingerprints, mut units) = (Vec::from_iter(self.fingerprints()), self.units());
        units.retain(|unit| unit.places.iter().all(|&it| eligible(fingerprints[it])));
        let totals = Vec::from_iter(self.class_counts().into_iter().map(|it| it as f64));
        let (mut held, mut is_held) = (vec![0.0; totals.len()], vec![false; self.len()]);
        let mut count = 0;
        // The first round comes nearer to the shares. The second adds the smallest groups of the
        // classes that still have none.
        for is_first_round in [true, false] {
            for unit in &units {
                let counts = || {
                    unit.counts
                        .iter()
                        .map(|&(class, own)| (held[class], own, totals[class]))
                };
                let error = |held: f64, total: f64| (held - share * total).powi(2) / total;
                let gain =
                    counts().map(|(held, own, all)| error(held, all) - error(held + own, all));
                let size = unit.places.len();
                let is_wanted = match is_first_round {
                    true if unit.counts.is_empty() => {
                        is_held_by_chance(fingerprints[unit.places[0]], share)
                    }
                    true => gain.sum::<f64>() > 0.0,
                    false => {
                        counts().any(|it| it.0 == 0.0)
                            && (count == 0 || 2 * (count + size) <= self.len())
                    }
                };
                if is_wanted && counts().all(|(held, own, all)| held + own < all) {
                    unit.counts
                        .iter()
                        .for_each(|&(class, own)| held[class] += own);
                    unit.places.iter().for_each(|&it| is_held[it] = true);
                    count += size;
                }
            }
            units.retain(|unit| !is_held[unit.places[0]]);
            units.sort_by_key(|unit| unit.places.len());
        }
        is_held
    }

    /// Each image's fold, from 0 to below `count`. Every fold has about as many images of each
    /// class, and a group or an image's copies are in one fold.
    ///
    /// It follows from the images' bytes, labels and groups, and not from their names or a seed.
    pub fn folds(&self, count: usize) -> Result<Vec<usize>> {
        let mut units = self.units();
        if units.len() < count || count < 2 {
            let kind = if self.groups.is_some() {
                "groups"
            } else {
                "different images"
            };
            let cause = format!(
                "{} {kind} cannot be divided into {count} folds",
                units.len()
            );
            return Err(Error::bad_input(cause).help("give from 2 to that many folds"));
        }
        let totals = self.class_counts();
        // Large groups and rare classes are the hardest to even out, so they go first.
        units.sort_by_key(|unit| {
            let rarest = unit
                .counts
                .iter()
                .map(|&(class, _)| (totals[class], class))
                .min();
            (
                Reverse(unit.places.len()),
                rarest.unwrap_or((usize::MAX, 0)),
            )
        });
        let (mut filled, mut sizes) = (vec![vec![0.0; totals.len()]; count], vec![0; count]);
        let mut folds = vec![0; self.len()];
        for unit in units {
            let crowding = |fold: usize| {
                let counts = unit.counts.iter();
                counts
                    .map(|&(class, own)| own * filled[fold][class] / (totals[class] as f64).powi(2))
                    .sum::<f64>()
            };
            let costs = (0..count).map(|fold| (crowding(fold), sizes[fold], fold));
            let best = costs.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
            let (.., fold) = best.expect("there are folds");
            unit.counts
                .iter()
                .for_each(|&(class, own)| filled[fold][class] += own);
            unit.places.iter().for_each(|&it| folds[it] = fold);
            sizes[fold] += unit.places.len();
        }
        Ok(folds)
    }

    /// Sets the flags of each group to the least of its images'.
    pub(crate) fn least_of_groups<T: Ord + Copy>(&self, flags: &mut [T]) {
        let groups = Vec::from_iter(self.groups().into_iter().flatten());
        let mut least = HashMap::new();
        for (group, &flag) in groups.iter().zip(&*flags) {
            least
                .entry(group)
                .and_modify(|it: &mut T| *it = flag.min(*it))
                .or_insert(flag);
        }
        groups
            .iter()
            .zip(flags)
            .for_each(|(group, flag)| *flag = least[group]);
    }
}

/// For images without tags, which have no class to even out.
fn is_held_by_chance(fingerprint: Fingerprint, share: f64) -> bool {
    ((fingerprint % 1000) as f64) < 1000.0 * share
}

//! Finding a run's images again in data that may have changed.

use std::cmp::Ordering;
use std::collections::HashMap;

use super::{DataRecord, Division, Entry, Role, entries_of};
use crate::{ImageData, Images, Result, Split};

/// How a data set differs from the record of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// The files that the run had.
    pub recorded: usize,
    /// Those that it did not have. A file whose bytes have changed is both added and removed.
    pub added: usize,
    /// Those that are gone.
    pub removed: usize,
    /// Those that are in another class or split.
    pub moved: usize,
}

impl Changes {
    /// All that have changed.
    pub fn total(&self) -> usize {
        self.added + self.removed + self.moved
    }
}

impl DataRecord {
    /// Divides `data` as the run did, with the labels of `classes`.
    ///
    /// Files that were added to the training split train, so that the validation stays the same.
    /// No image that has trained the run joins its validation.
    pub fn divide(&self, data: &ImageData, classes: &[String]) -> Result<(Division, Changes)> {
        let all = data.split(Split::Train)?.relabel(classes)?;
        let source = self.validation_source.unwrap_or(Split::Train);
        let (mut found, division): (Vec<_>, _);
        if source != Split::Train && data.has_own(source) {
            let offered = data.split(source)?.relabel(classes)?;
            found = entries_of(&all, Role::Trains).collect();
            found.extend(entries_of(&offered, Role::Validates));
            let stays = |it| !self.has_trained(it) || self.count(it, Role::Validates) > 0;
            let validation = offered.filter(offered.fingerprints().map(stays));
            division = Division::of([all, validation], source);
        } else {
            let roles = self.roles_of(&all);
            let entries = entries_of(&all, Role::Trains).zip(&roles);
            let with_role = |(entry, role): (Entry, &Option<Role>)| Entry {
                role: role.unwrap_or(Role::Validates),
                ..entry
            };
            found = entries.map(with_role).collect();
            let side = |role| all.filter(roles.iter().map(|&it| it == Some(role)));
            division = Division::of([Role::Trains, Role::Validates].map(side), Split::Train);
        }
        found.sort_unstable();
        Ok((division, self.changes_to(&found)))
    }

    fn count(&self, fingerprint: u64, role: Role) -> usize {
        let entries = self.find(fingerprint);
        entries.partition_point(|it| it.role <= role) - entries.partition_point(|it| it.role < role)
    }

    /// What each of `images` does. A new copy of a held-out image does nothing, nor does a new
    /// image of a held-out group.
    fn roles_of(&self, images: &Images) -> Vec<Option<Role>> {
        let entries: Vec<_> = entries_of(images, Role::Validates).collect();
        let mut roles = vec![Some(Role::Trains); images.len()];
        // In this order, copies that a run of format 1 had on both sides go where they were.
        let mut held: Vec<_> = images.by_class().into_iter().flatten().collect();
        held.retain(|&index| self.count(entries[index].fingerprint, Role::Validates) > 0);
        // Those that are still in their class come before any that have moved, or are new copies.
        let mut seen = HashMap::new();
        let (stayed, others): (Vec<_>, Vec<_>) = held.into_iter().partition(|&index| {
            let entry = entries[index];
            let copies = self.find(entry.fingerprint);
            let places = copies.partition_point(|it| *it <= entry)
                - copies.partition_point(|it| *it < entry);
            let seen = seen.entry((entry.fingerprint, entry.label)).or_insert(0);
            *seen += 1;
            *seen <= places
        });
        let mut places_left = HashMap::new();
        for index in stayed.into_iter().chain(others) {
            let fingerprint = entries[index].fingerprint;
            let places = self.count(fingerprint, Role::Validates);
            let left = places_left.entry(fingerprint).or_insert(places);
            if *left > 0 {
                *left -= 1;
                roles[index] = Some(Role::Validates);
            } else if !self.has_trained(fingerprint) {
                roles[index] = None;
            }
        }
        let mut may_train = Vec::from_iter(roles.iter().map(|&it| it != Some(Role::Validates)));
        images.least_of_groups(&mut may_train);
        for ((role, entry), may_train) in roles.iter_mut().zip(entries).zip(may_train) {
            if *role == Some(Role::Trains) && !may_train && !self.has_trained(entry.fingerprint) {
                *role = None;
            }
        }
        roles
    }

    /// `found` is sorted.
    fn changes_to(&self, found: &[Entry]) -> Changes {
        let is_current = |entry: &&Entry| matches!(entry.role, Role::Trains | Role::Validates);
        let recorded: Vec<_> = self.entries.iter().filter(is_current).copied().collect();
        let [gone, new] = differences(&recorded, found);
        let fingerprints =
            |entries: Vec<Entry>| Vec::from_iter(entries.iter().map(|it| it.fingerprint));
        let (gone, new) = (fingerprints(gone), fingerprints(new));
        let [removed, added] = differences(&gone, &new).map(|only| only.len());
        Changes {
            recorded: recorded.len(),
            added,
            removed,
            moved: gone.len() - removed,
        }
    }
}

/// What only the one and only the other of two sorted lists has, counting repeats.
fn differences<T: Ord + Copy>(mut left: &[T], mut right: &[T]) -> [Vec<T>; 2] {
    let mut only = [Vec::new(), Vec::new()];
    while let ([a, after_a @ ..], [b, after_b @ ..]) = (left, right) {
        match a.cmp(b) {
            Ordering::Less => {
                only[0].push(*a);
                left = after_a;
            }
            Ordering::Greater => {
                only[1].push(*b);
                right = after_b;
            }
            Ordering::Equal => (left, right) = (after_a, after_b),
        }
    }
    only[0].extend(left);
    only[1].extend(right);
    only
}

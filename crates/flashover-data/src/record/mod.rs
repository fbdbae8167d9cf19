//! What a model has seen: the images that trained it, and those that chose among its checkpoints.

mod codec;
mod division;
mod resume;

use std::fmt;

use crate::images::Fingerprint;
use crate::{Images, Split};
pub use division::Division;
pub use resume::Changes;

/// The fingerprints of a run's images. It holds no name or path, so it survives a moved folder.
#[derive(Clone, Default, PartialEq)]
pub struct DataRecord {
    /// Sorted. A file that has copies is there as often as they are.
    entries: Vec<Entry>,
    /// The split of the data set that the validation images came from.
    validation_source: Option<Split>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    fingerprint: Fingerprint,
    role: Role,
    label: u32,
}

/// The earlier roles are those of files that have left the run's data, and of the images of the
/// weights that it started from. They have no label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Trains,
    TrainedEarlier,
    Validates,
    ValidatedEarlier,
}

/// What an image has done for a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Seen {
    Trained,
    Validated,
    Never,
}

impl Entry {
    fn earlier(self) -> Self {
        let role = match self.role {
            Role::Trains | Role::TrainedEarlier => Role::TrainedEarlier,
            Role::Validates | Role::ValidatedEarlier => Role::ValidatedEarlier,
        };
        Self {
            role,
            label: 0,
            ..self
        }
    }
}

fn entries_of(images: &Images, role: Role) -> impl Iterator<Item = Entry> {
    let labelled = images.fingerprints().zip(images.label_ids());
    labelled.map(move |(fingerprint, label)| Entry {
        fingerprint,
        role,
        label,
    })
}

impl DataRecord {
    /// The record of a run on `division`, whose weights have seen the images of `earlier` before.
    pub fn new(division: &Division, earlier: &Self) -> Self {
        let mut entries: Vec<_> = entries_of(&division.training, Role::Trains).collect();
        let validation = division.validation.iter();
        entries.extend(validation.flat_map(|images| entries_of(images, Role::Validates)));
        entries.sort_unstable();
        let mut record = Self {
            entries,
            validation_source: division.validation.as_ref().map(|_| division.source),
        };
        let mut history = earlier.without_labels().entries;
        history.retain(|entry| match record.seen(entry.fingerprint) {
            Seen::Trained => false,
            Seen::Validated => entry.role == Role::TrainedEarlier,
            Seen::Never => true,
        });
        record.entries.extend(history);
        record.entries.sort();
        record
    }

    /// All that it takes to score a model fairly, which is less than it takes to resume its run.
    #[must_use]
    pub fn without_labels(&self) -> Self {
        let mut entries: Vec<_> = self.entries.iter().map(|entry| entry.earlier()).collect();
        entries.dedup_by_key(|entry| entry.fingerprint);
        Self { entries, ..*self }
    }

    /// The split that the validation images came from: `Train` if they were held out of it.
    pub fn validation_source(&self) -> Option<Split> {
        self.validation_source
    }

    /// Divides `images` into those that have trained the model, those that have only validated it,
    /// and the rest. An image goes with the others of its group.
    pub fn sort(&self, images: &Images) -> [Images; 3] {
        // Weights that record nothing cost no reading.
        let mut seen: Vec<_> = match self.entries.is_empty() {
            true => vec![Seen::Never; images.len()],
            false => images.fingerprints().map(|it| self.seen(it)).collect(),
        };
        images.least_of_groups(&mut seen);
        [Seen::Trained, Seen::Validated, Seen::Never]
            .map(|kind| images.filter(seen.iter().map(|&it| it == kind)))
    }

    /// The `images` that have not trained the model, nor has another of them in their group.
    pub fn untrained(&self, images: &Images) -> Images {
        if self.entries.is_empty() {
            return images.clone();
        }
        let mut flags = Vec::from_iter(images.fingerprints().map(|it| !self.has_trained(it)));
        images.least_of_groups(&mut flags);
        images.filter(flags)
    }

    /// The record of the mean of several models, which has seen what any of them has.
    pub fn union(records: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self::default();
        for record in records {
            all.entries
                .extend(record.entries.iter().map(|it| it.earlier()));
            all.entries.sort();
            all = all.without_labels();
        }
        all
    }

    /// A hash of `images`, with their labels and groups, in any order.
    pub fn id_of(images: &Images) -> u64 {
        let mut groups: Vec<_> = images.fingerprints().collect();
        images.least_of_groups(&mut groups);
        let entries = entries_of(images, Role::Trains).zip(groups);
        let hash = |(entry, group): (Entry, u64)| {
            let parts = [entry.fingerprint, entry.label.into(), group];
            xxhash_rust::xxh3::xxh3_64(parts.map(u64::to_le_bytes).as_flattened())
        };
        entries.map(hash).fold(0, u64::wrapping_add)
    }

    /// How many training images have a copy with another label.
    pub fn conflicts(&self) -> usize {
        let copies = self
            .entries
            .chunk_by(|a, b| (a.fingerprint, a.role) == (b.fingerprint, b.role));
        let differ = |all: &&[Entry]| all[0].role == Role::Trains && all[0] != all[all.len() - 1];
        copies.filter(differ).map(<[_]>::len).sum()
    }

    /// A hash of the validation images and their labels.
    pub fn validation_id(&self) -> u64 {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for entry in self.entries.iter().filter(|it| it.role == Role::Validates) {
            hasher.update(&entry.fingerprint.to_le_bytes());
            hasher.update(&entry.label.to_le_bytes());
        }
        hasher.digest()
    }

    /// How many validation images are copies of training images.
    pub fn leaks(&self) -> usize {
        let validating = self.entries.iter().filter(|it| it.role == Role::Validates);
        validating
            .filter(|it| self.has_trained(it.fingerprint))
            .count()
    }

    fn find(&self, fingerprint: Fingerprint) -> &[Entry] {
        let start = (self.entries).partition_point(|entry| entry.fingerprint < fingerprint);
        let rest = &self.entries[start..];
        match rest.first() {
            Some(first) if first.fingerprint == fingerprint => {
                &rest[..rest.partition_point(|entry| entry.fingerprint == fingerprint)]
            }
            _ => &[],
        }
    }

    fn seen(&self, fingerprint: Fingerprint) -> Seen {
        match self.find(fingerprint).first().map(|entry| entry.role) {
            Some(Role::Trains | Role::TrainedEarlier) => Seen::Trained,
            Some(Role::Validates | Role::ValidatedEarlier) => Seen::Validated,
            None => Seen::Never,
        }
    }

    fn has_trained(&self, fingerprint: Fingerprint) -> bool {
        self.seen(fingerprint) == Seen::Trained
    }
}

impl fmt::Debug for DataRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DataRecord of {} images", self.entries.len())
    }
}

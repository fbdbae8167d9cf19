//! A record as bytes, of which an image takes about six.
//!
//! The first byte is the validation's source: 0 for none, then 1 to 3 for train, validation and
//! test. Each entry is then two LEB128 numbers: its fingerprint less the one before, and four times
//! its label plus its role.

use super::{DataRecord, Entry, Role};
use crate::images::FINGERPRINT_BITS;
use crate::{Error, Result, Split};

const SOURCES: [Option<Split>; 4] = [
    None,
    Some(Split::Train),
    Some(Split::Validation),
    Some(Split::Test),
];
const ROLES: [Role; 4] = [
    Role::Trains,
    Role::TrainedEarlier,
    Role::Validates,
    Role::ValidatedEarlier,
];

impl DataRecord {
    /// The form in which checkpoints and exports hold it.
    pub fn to_bytes(&self) -> Vec<u8> {
        let source = self.validation_source.map_or(0, |split| split as u8 + 1);
        let (mut bytes, mut before) = (vec![source], 0);
        for entry in &self.entries {
            let tag = 4 * u64::from(entry.label) + entry.role as u64;
            for number in [entry.fingerprint - before, tag] {
                leb128::write::unsigned(&mut bytes, number).expect("a vector takes any bytes");
            }
            before = entry.fingerprint;
        }
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        parse(bytes).ok_or_else(|| Error::bad_input("the record of its training data is damaged"))
    }
}

fn parse(bytes: &[u8]) -> Option<DataRecord> {
    let (&source, mut rest) = bytes.split_first()?;
    let (mut entries, mut fingerprint) = (Vec::new(), 0u64);
    while !rest.is_empty() {
        let mut number = || leb128::read::unsigned(&mut rest).ok();
        fingerprint = fingerprint.checked_add(number()?)?;
        let tag = number()?;
        entries.push(Entry {
            fingerprint,
            role: ROLES[tag as usize % 4],
            label: (tag / 4).try_into().ok()?,
        });
    }
    (fingerprint >> FINGERPRINT_BITS == 0 && entries.is_sorted()).then_some(DataRecord {
        entries,
        validation_source: *SOURCES.get(usize::from(source))?,
    })
}

//! What a config file or the command line gives, as plain data, and how those merge.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use super::UsageError;
use super::declaration::{Declarations, is_section};

/// The faults of one file that an error lists.
const MAX_FAULTS: usize = 30;

/// Checked values by their options' keys.
pub(super) type Values = HashMap<String, Vec<OsString>>;

/// A name, dotted if it was nested, and its values as they were written; none for `null`.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub name: String,
    pub values: Option<Vec<String>>,
    pub is_list: bool,
    /// How it was spelt, which differs from the name once Lightning's keys are translated.
    pub spelling: String,
    /// The file and the line, unless it is from the command line.
    pub place: Option<(PathBuf, u64)>,
    /// Keys and values that apply while this entry does, unless anything gives them another.
    pub implies: Vec<(&'static str, String)>,
}

impl Entry {
    pub fn new(name: String, values: Option<Vec<String>>, place: Option<(PathBuf, u64)>) -> Self {
        Self {
            spelling: name.clone(),
            name,
            values,
            is_list: false,
            place,
            implies: Vec::new(),
        }
    }

    /// What an error calls it.
    pub fn label(&self) -> String {
        match &self.place {
            Some((file, line)) => format!("{}, line {line}: {}", file.display(), self.spelling),
            None => format!("--{}", self.spelling),
        }
    }

    /// Its value, unless it is null or a list.
    pub fn text(&self) -> Option<&str> {
        match self.values.as_deref()? {
            [text] => Some(text),
            _ => None,
        }
    }

    pub fn unknown(&self, known: &Declarations) -> UsageError {
        let meant = known.nearest(&self.spelling);
        let Some((file, line)) = &self.place else {
            let error = UsageError::new(format!("there is no option --{}", self.spelling));
            return error.help(match meant {
                Some(meant) => format!("did you mean --{}?", meant.replace('_', "-")),
                None => "--help lists the options".into(),
            });
        };
        let (file, name) = (file.display(), &self.spelling);
        UsageError::new(format!("{file}, line {line}: there is no key {name}")).help(match meant {
            Some(meant) => format!("did you mean {meant}?"),
            None => "--print-config lists the keys".into(),
        })
    }
}

/// The value that a file or the command line gives an option; none takes back an earlier file's.
pub(super) struct Given {
    pub key: String,
    pub values: Option<Vec<OsString>>,
    pub implies: Vec<(&'static str, String)>,
}

/// Checks the `entries` of one source. The error lists all of their `faults`, and those found here.
pub(super) fn check(
    known: &Declarations,
    entries: &[Entry],
    mut faults: Vec<UsageError>,
) -> Result<Vec<Given>, UsageError> {
    let mut all: Vec<(&Entry, Given)> = Vec::new();
    for entry in entries {
        let given = match check_one(known, entry) {
            Ok(Some(given)) => given,
            Ok(None) => continue,
            Err(fault) => {
                faults.push(fault);
                continue;
            }
        };
        let clashes = |(_, other): &&(&Entry, Given)| {
            let both = other.values.as_ref().zip(given.values.as_ref());
            other.key == given.key && both.is_some_and(|(theirs, ours)| theirs != ours)
        };
        if let Some((first, _)) = all.iter().find(clashes) {
            let line = first
                .place
                .as_ref()
                .map(|(_, line)| format!(" on line {line}"));
            let (label, line) = (entry.label(), line.unwrap_or_default());
            let error = UsageError::new(format!("{label} contradicts {}{line}", first.spelling));
            faults.push(error.help("they name the same option; keep one"));
        }
        all.push((entry, given));
    }
    if !faults.is_empty() {
        let mut lines: Vec<_> = faults
            .iter()
            .take(MAX_FAULTS)
            .map(UsageError::to_string)
            .collect();
        lines.extend(
            (faults.len() > MAX_FAULTS).then(|| format!("and {} more", faults.len() - MAX_FAULTS)),
        );
        return Err(UsageError::new(lines.join("\n")));
    }
    // Beside a null, the same file may still give the option a value under another spelling.
    all.sort_by_key(|(_, given)| given.values.is_some());
    Ok(all.into_iter().map(|(_, given)| given).collect())
}

fn check_one(known: &Declarations, entry: &Entry) -> Result<Option<Given>, UsageError> {
    let Some(found) = known.find(&entry.name) else {
        return match entry.values.is_none() && is_section(&entry.name) {
            true => Ok(None),
            false => Err(entry.unknown(known)),
        };
    };
    let label = entry.label();
    let check = |values: &Vec<String>| {
        let values = values.iter().map(|value| found.value(&label, value.into()));
        (found.option).check(&label, &values.collect::<Result<Vec<_>, _>>()?)
    };
    Ok(Some(Given {
        key: found.option.key.clone(),
        values: entry.values.as_ref().map(check).transpose()?,
        implies: entry.implies.clone(),
    }))
}

/// The last value of each option, and then what those values imply.
pub(super) fn merge(known: &Declarations, all: Vec<Given>) -> Result<Values, UsageError> {
    let mut last: Vec<Given> = Vec::new();
    for given in all {
        last.retain(|other| other.key != given.key);
        last.push(given);
    }
    let mut values = Values::new();
    for (key, text) in last.iter().flat_map(|given| &given.implies) {
        if let Some(option) = known.get(key) {
            values.insert(option.key.clone(), option.check(key, &[text.into()])?);
        }
    }
    values.extend(last.into_iter().filter_map(|it| Some((it.key, it.values?))));
    Ok(values)
}

//! From the cells that hold labels to classes.

use std::collections::{HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;

use super::names::{is_tags_name, name_key};
use super::sheet::ITEM;
use crate::{class_key, some_of};

/// What may separate the tags of a cell, in order. Without any of them it is a space.
pub(super) const SEPARATORS: [char; 3] = [';', '|', ','];

/// Whether a cell is empty, or holds what a spreadsheet, pandas or R writes for that.
pub(super) fn is_missing(cell: &str) -> bool {
    let is_error = cell.starts_with('#') && cell.ends_with(['!', '?']);
    let words = ["", "nan", "n/a", "#n/a", "<na>", "null"];
    is_error || cell == "NA" || words.iter().any(|it| cell.eq_ignore_ascii_case(it))
}

/// The value of a cell in a column of 0 and 1.
pub(super) fn flag(cell: &str) -> Option<bool> {
    let is = |words: &[&str]| words.iter().any(|it| cell.eq_ignore_ascii_case(it));
    match cell.parse::<f64>() {
        Ok(number) => (number == 0.0 || number == 1.0).then_some(number == 1.0),
        _ if is(&["true", "yes"]) => Some(true),
        _ => is(&["", "false", "no"]).then_some(false),
    }
}

pub(super) fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|it: &f64| it.is_finite())
}

/// Equal for spellings of one label, as `Cat` and `cat.`, or `1` and `1.0`. `007` is not `7`, and
/// in one or two letters case counts: `A` and `a` are classes of their own.
pub(super) fn label_key(label: &str) -> String {
    let plain = String::from_iter(label.nfkc()).replace('−', "-");
    let plain = Vec::from_iter(plain.split_whitespace()).join(" ");
    let whole = number(&plain).filter(|it| it.fract() == 0.0 && it.abs() < 1e15);
    let lower = plain.to_lowercase();
    match whole {
        Some(whole) if lower.contains(['.', 'e']) => (whole as i64).to_string(),
        _ if plain.chars().count() <= 2 && lower != "no" && lower != "ok" => plain,
        _ => lower.trim_end_matches('.').into(),
    }
}

/// The items of a list: one of JSON, or one as Python prints it.
fn items(cell: &str) -> Option<Vec<&str>> {
    if let Some(items) = cell.strip_prefix(ITEM) {
        return Some(items.split(ITEM).collect());
    }
    let inside = cell.strip_prefix('[')?.strip_suffix(']')?;
    let separator = if inside.contains([',', '\'', '"']) {
        ','
    } else {
        ' '
    };
    let items = inside.split(separator);
    Some(Vec::from_iter(
        items.map(|it| it.trim().trim_matches(['\'', '"'])),
    ))
}

/// The distinct cells of a label column, each taken apart as if it held tags.
pub(super) struct LabelCells<'a> {
    cells: Vec<&'a str>,
    pub tags: Vec<Vec<String>>,
    /// Lists have none.
    pub separator: Option<char>,
}

/// How surely a column holds several tags a row, with the index of a cell that shows it.
pub(super) enum Evidence {
    None,
    /// Such as `red apple` and `green pear`, which may be names.
    Combinations(usize),
    Tags(usize),
}

impl<'a> LabelCells<'a> {
    /// A cell that is a `known` class stays whole.
    pub fn new(cells: Vec<&'a str>, known: &HashSet<String>) -> Self {
        let is_known = |cell: &str| known.contains(&*class_key(cell));
        let open = || cells.iter().filter(|it| !is_missing(it) && !is_known(it));
        let are_lists = open().next().is_some() && open().all(|it| items(it).is_some());
        let used = SEPARATORS.into_iter();
        let mut used = used.filter(|&it| open().any(|cell| cell.contains(it)));
        let mut separator = (!are_lists).then(|| used.next().unwrap_or(' '));
        let part = |&cell: &&str| {
            let parts = match separator {
                _ if is_known(cell) => vec![cell],
                _ if is_missing(cell) => Vec::new(),
                Some(separator) if !cell.starts_with(ITEM) => cell.split(separator).collect(),
                _ => items(cell).unwrap_or_default(),
            };
            let parts = parts.into_iter().map(str::trim);
            Vec::from_iter(parts.filter(|it| !it.is_empty()).map(String::from))
        };
        let mut tags: Vec<Vec<String>> = cells.iter().map(part).collect();

        // `0 1 1` in every row is a flag for each class, not the tags 0 and 1.
        let width = tags.iter().map(Vec::len).max().unwrap_or(0);
        let is_vector = |row: &Vec<String>| {
            row.is_empty() || (row.len() == width && row.iter().all(|it| flag(it).is_some()))
        };
        if width > 1 && tags.iter().all(is_vector) {
            for row in &mut tags {
                let ones = (0..row.len()).filter(|&at| flag(&row[at]) == Some(true));
                *row = ones.map(|at| at.to_string()).collect();
            }
            separator = None;
        }
        Self {
            cells,
            tags,
            separator,
        }
    }

    /// Names have spaces and commas too, so those separate tags only if the words recur.
    pub fn evidence(&self, column: &str) -> Evidence {
        let several = || (0..self.tags.len()).filter(|&at| self.tags[at].len() > 1);
        let Some(example) = several().next() else {
            return Evidence::None;
        };
        if !matches!(self.separator, Some(' ' | ',')) || is_tags_name(column) {
            return Evidence::Tags(example);
        }
        let mut places = HashMap::<&str, Vec<[usize; 2]>>::new();
        for tags in &self.tags {
            for (place, tag) in tags.iter().enumerate() {
                places.entry(tag).or_default().push([place, tags.len()]);
            }
        }
        let recurs = |&at: &usize| self.tags[at].iter().all(|tag| places[&**tag].len() > 1);
        let shared: Vec<_> = several().filter(recurs).collect();
        let is_free = places
            .values()
            .any(|all| all.iter().any(|it| *it != all[0]));
        match shared.first() {
            Some(&example) if 2 * shared.len() > several().count() => {
                match is_free || self.separator == Some(',') || name_key(column) == "labels" {
                    true => Evidence::Tags(example),
                    false => Evidence::Combinations(example),
                }
            }
            _ => Evidence::None,
        }
    }

    /// Takes each cell for one label.
    pub fn join(&mut self) {
        for (tags, cell) in self.tags.iter_mut().zip(&self.cells) {
            if self.separator.is_some() && !cell.starts_with(ITEM) && !is_missing(cell) {
                *tags = vec![(*cell).into()];
            } else if tags.len() > 1 {
                *tags = vec![tags.join(" ")];
            }
        }
        self.separator = None;
    }
}

pub(super) struct Classes {
    pub names: Vec<String>,
    /// The classes of each cell, sorted.
    pub of_cells: Vec<Box<[usize]>>,
    pub warnings: Vec<String>,
}

impl Classes {
    /// The classes of cells that have these `tags`, each with its count of `rows`. A class is
    /// spelled as `known` has it, or else as most rows do. `columns` are classes even without a row.
    pub fn new(tags: &[Vec<String>], rows: &[usize], known: &[String], columns: &[String]) -> Self {
        let exact: HashMap<_, _> = known.iter().map(|it| (class_key(it), it)).collect();
        let alike: HashMap<_, _> = known.iter().map(|it| (label_key(it), it)).collect();
        let (mut spellings, mut counts) = (Vec::new(), HashMap::<&String, usize>::new());
        let in_cells = tags.iter().zip(rows);
        let in_cells = in_cells.flat_map(|(tags, &rows)| tags.iter().map(move |it| (it, rows)));
        for (tag, rows) in columns.iter().map(|it| (it, 0)).chain(in_cells) {
            *counts.entry(tag).or_insert_with(|| {
                spellings.push(tag);
                0
            }) += rows;
        }
        spellings.sort_by_key(|it| std::cmp::Reverse(counts[it]));

        let (mut commonest, mut respelled) = (HashMap::new(), Vec::new());
        let mut names = HashMap::new();
        for spelling in spellings {
            let key = label_key(spelling);
            let known = exact.get(&class_key(spelling)).or(alike.get(&key));
            let own = columns.contains(spelling).then_some(spelling);
            let name = (known.copied().or(own))
                .unwrap_or_else(|| *commonest.entry(key).or_insert(spelling));
            if class_key(name) != class_key(spelling) {
                respelled.push(format!("{spelling:?} as {name:?}"));
            }
            names.insert(spelling, name);
        }

        let mut sorted = Vec::from_iter(HashSet::<&String>::from_iter(names.values().copied()));
        sorted.sort_unstable();
        let numbers = sorted.iter().filter(|it| number(it).is_some()).count();
        if numbers == sorted.len() {
            let value = |name: &str| number(name).unwrap_or_default();
            sorted.sort_by(|a, b| value(a).total_cmp(&value(b)));
        }
        let places: HashMap<_, _> = sorted.iter().copied().zip(0..).collect();
        let of_cell = |tags: &Vec<String>| {
            let mut classes = Vec::from_iter(tags.iter().map(|tag| places[names[tag]]));
            classes.sort_unstable();
            classes.dedup();
            classes.into()
        };

        let mut warnings = Vec::new();
        if !respelled.is_empty() {
            warnings.push(format!(
                "reading {}; a --classes file that lists both keeps them apart",
                some_of(respelled.into_iter())
            ));
        }
        let words = sorted.iter().filter(|it| number(it).is_none());
        if (1..numbers).contains(&(sorted.len() - numbers)) {
            let words = Vec::from_iter(words.map(|it| format!("{it:?}")));
            let words = some_of(words.into_iter());
            warnings.push(format!("most labels are numbers, but not {words}"));
        }
        Self {
            of_cells: tags.iter().map(of_cell).collect(),
            names: sorted.into_iter().cloned().collect(),
            warnings,
        }
    }
}

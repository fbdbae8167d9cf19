//! Which column of a table holds what.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::labels::{flag, is_missing};
use super::locate::{Found, Locator};
use super::names::{group_rank, image_rank, is_index_name, is_split_name, label_rank, name_key};
use super::sheet::Sheet;
use super::{OpenOptions, Tags};
use crate::source::split_of;
use crate::{Error, Result, Split};

/// The cells of each column that are tried as images.
const TRIED: usize = 64;
/// The cells from which a column's kind is guessed.
const SAMPLED: usize = 500;
/// The columns that a message lists.
const LISTED: usize = 50;

/// How a table held its labels. Weights keep it, to read the next table alike.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnNames {
    pub image: String,
    pub labels: Vec<String>,
    /// What stood between the tags of a cell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub separator: Option<char>,
}

pub(super) struct Columns {
    pub image: usize,
    /// Several are columns of 0 and 1.
    pub labels: Vec<usize>,
    pub split: Option<usize>,
    pub group: Option<usize>,
}

impl Sheet {
    /// The names of `columns` in quotes.
    pub(super) fn listed(&self, columns: impl IntoIterator<Item = usize>) -> String {
        let names = columns.into_iter().map(|it| format!("{:?}", self.name(it)));
        let names: Vec<_> = names.collect();
        match names.len().saturating_sub(LISTED) {
            0 => names.join(", "),
            more => format!("{} and {more} more", names[..LISTED].join(", ")),
        }
    }

    /// An error that lists the columns.
    pub(super) fn error_with_columns(&self, predicate: &str, help: &str) -> Error {
        let all = self.listed(0..self.width());
        (self.error(format_args!("{predicate}; its columns are {all}"))).help(help)
    }

    fn named(&self, name: &str, option: &str) -> Result<usize> {
        let (cause, help) = (
            format!("has no column {name:?}"),
            format!("give {option} one of them"),
        );
        // A table without a header has only numbers to go by.
        let number = name
            .parse()
            .ok()
            .filter(|it| (1..=self.width()).contains(it));
        let column = self.column(name).or(number.map(|it: usize| it - 1));
        column.ok_or_else(|| self.error_with_columns(&cause, &help))
    }

    /// The column that `option` names, none for `none`, or else the one that `find` finds.
    fn optional(
        &self,
        (given, option): (&Option<String>, &str),
        find: impl FnOnce() -> Option<usize>,
    ) -> Result<Option<usize>> {
        match given {
            Some(name) if name.eq_ignore_ascii_case("none") => Ok(None),
            Some(name) => self.named(name, option).map(Some),
            None => Ok(find()),
        }
    }

    /// The share of a column's filled cells that pass `test`.
    fn share(&self, column: usize, test: impl Fn(&str) -> bool) -> f64 {
        let filled = self.sample(column, SAMPLED).filter(|it| !it.is_empty());
        let passes: Vec<_> = filled.map(test).collect();
        passes.iter().filter(|&&it| it).count() as f64 / passes.len().max(1) as f64
    }

    /// Whether a column has several values, and one of them twice.
    fn repeats(&self, column: usize) -> bool {
        let (mut seen, mut repeats) = (HashSet::new(), false);
        self.cells(column).filter(|it| !is_missing(it)).any(|cell| {
            repeats |= !seen.insert(cell);
            repeats && seen.len() > 1
        })
    }

    /// The split that a cell of the split column stands for. fastai's is a flag, `is_valid`.
    pub(super) fn split_in(&self, column: usize, cell: &str) -> Option<Split> {
        let Some(flagged) = self.flagged_split(column) else {
            return split_of(cell);
        };
        Some(match (flag(cell)?, flagged) {
            (true, _) => flagged,
            (false, Split::Train) => Split::Test,
            (false, _) => Split::Train,
        })
    }

    fn flagged_split(&self, column: usize) -> Option<Split> {
        split_of(name_key(self.name(column)).strip_prefix("is")?)
    }
}

/// Those of `columns` whose `rank` is the lowest. Those without a rank come last.
fn best(columns: &[usize], rank: impl Fn(usize) -> Option<usize>) -> Vec<usize> {
    let rank = |&column: &usize| rank(column).unwrap_or(usize::MAX);
    let least = columns.iter().map(rank).min();
    let best = columns.iter().filter(|it| Some(rank(it)) == least);
    best.copied().collect()
}

/// The column whose cells name images of `split`, unless none does. A header that names an image
/// too becomes a row.
pub(super) fn image_column(
    sheet: &mut Sheet,
    locator: &Locator,
    split: Split,
    options: &OpenOptions,
) -> Result<Option<usize>> {
    let column = match &options.image_column {
        Some(name) => sheet.named(name, "--image-column")?,
        None => match find_image_column(sheet, locator, split, options)? {
            Some(column) => column,
            None => return Ok(None),
        },
    };
    let top: Vec<_> = sheet.top(column).collect();
    if image_rank(sheet.name(column)).is_none() {
        let found = locator.find(&top, split);
        match found.iter().position(|it| *it != Found::Missing) {
            None => {}
            Some(row) if row + 1 == top.len() => sheet.treat_header_as_row(),
            Some(_) => {
                let help = "begin it with a row that names the columns, such as image,label";
                return Err(sheet.error("has no header above its images").help(help));
            }
        }
    }
    Ok(Some(column))
}

fn find_image_column(
    sheet: &Sheet,
    locator: &Locator,
    split: Split,
    options: &OpenOptions,
) -> Result<Option<usize>> {
    let all = 0..sheet.width();
    let cells = Vec::from_iter(all.clone().flat_map(|it| sheet.sample(it, TRIED)));
    let tried = cells.len() / sheet.width().max(1);
    let mut found: Vec<_> = cells.iter().map(|cell| locator.follow(cell)).collect();
    let is_plain = |at: usize| image_rank(sheet.name(at / tried)).is_some();
    if !(0..found.len()).any(|at| found[at] != Found::Missing && is_plain(at)) {
        found = locator.find(&cells, split);
    }
    let files = |column: usize| &found[column * tried..][..tried];
    // Labels such as 0 and 1 may be ids too, but of few images.
    let distinct = |column: usize| {
        let cells = cells[column * tried..].iter().zip(files(column));
        let named = cells.filter(|(_, file)| **file != Found::Missing);
        HashSet::<_>::from_iter(named.map(|(cell, _)| cell)).len()
    };
    let most = all.clone().map(distinct).max().unwrap_or(0);
    let fitting: Vec<_> = all.filter(|&it| 2 * distinct(it) > most).collect();
    let usual = options.usual.as_ref();
    let usual = usual.and_then(|usual| sheet.column(&usual.image));
    let rank = |column: usize| match sheet.name(column) {
        _ if Some(column) == usual => Some(0),
        name if is_index_name(name) || label_rank(name).or(group_rank(name)).is_some() => None,
        name => Some(image_rank(name).unwrap_or(2) + 1),
    };
    match &best(&fitting, rank)[..] {
        [] => Ok(None),
        [first, rest @ ..] if rest.iter().all(|&it| files(it) == files(*first)) => Ok(Some(*first)),
        several => {
            let several = sheet.listed(several.iter().copied());
            let cause = format!("names images in several columns, {several}");
            Err(sheet.error_with_columns(&cause, "name one with --image-column"))
        }
    }
}

/// The column that would name the images, if they could be found.
pub(super) fn image_column_by_name(sheet: &Sheet, locator: &Locator) -> Result<usize> {
    let ranked = (0..sheet.width()).filter_map(|it| Some((image_rank(sheet.name(it))?, it)));
    ranked.min().map(|(_, column)| column).ok_or_else(|| {
        let cause = format!("names no image in {}", locator.searched_folders());
        sheet.error_with_columns(&cause, "give --images DIR, and --image-column")
    })
}

impl Columns {
    /// `asked` are the columns of a sample submission beside the table.
    pub fn of(
        sheet: &Sheet,
        image: usize,
        options: &OpenOptions,
        asked: &[String],
    ) -> Result<Self> {
        let given = given_labels(sheet, &options.label_columns)?;
        let mut rest: Vec<_> = (0..sheet.width()).collect();
        rest.retain(|it| *it != image && !given.contains(it));
        let split = sheet.optional((&options.split_column, "--split-column"), || {
            let is_split = |&it: &usize| {
                let share = sheet.share(it, |cell| sheet.split_in(it, cell).is_some());
                let name = sheet.name(it);
                (is_split_name(name) && sheet.share(it, |_| true) > 0.0)
                    || (share > 0.9 && label_rank(name).is_none())
            };
            let splits = Vec::from_iter(rest.iter().copied().filter(is_split));
            let named = best(&splits, |it| is_split_name(sheet.name(it)).then_some(0));
            named.first().copied()
        })?;
        rest.retain(|&it| Some(it) != split);
        let group = sheet.optional((&options.group_column, "--group-column"), || {
            let ranked = rest.iter();
            let ranked = ranked.filter_map(|&it| Some((group_rank(sheet.name(it))?, it)));
            let is_flags = |column| is_flags(sheet, column);
            // A tag may be called `person`.
            let has_labels =
                given.len() == 1 || rest.iter().any(|&it| label_rank(sheet.name(it)).is_some());
            let has_flags = !has_labels && rest.iter().filter(|&&it| is_flags(it)).nth(1).is_some();
            let groups =
                ranked.filter(|&(_, it)| sheet.repeats(it) && !(has_flags && is_flags(it)));
            groups.min().map(|(_, column)| column)
        })?;
        rest.retain(|&it| Some(it) != group);
        let labels = match given.is_empty() {
            true => find_labels(sheet, rest, options, asked)?,
            false => given,
        };
        Ok(Self {
            image,
            labels,
            split,
            group,
        })
    }

    /// The columns of a further table of the same data set, unless it lacks the labels.
    pub fn in_another(&self, own: &Sheet, other: &Sheet, image: usize) -> Option<Self> {
        let same = |&column: &usize| other.column(own.name(column));
        let labels: Vec<_> = self.labels.iter().filter_map(same).collect();
        (labels.len() >= self.labels.len().min(2)).then(|| Self {
            image,
            labels,
            split: None,
            group: self.group.as_ref().and_then(same),
        })
    }

    /// What was taken for what, as a sentence.
    pub fn describe(&self, sheet: &Sheet) -> String {
        let labels = match &self.labels[..] {
            [one] => format!("{:?}", sheet.name(*one)),
            all => crate::some_of(all.iter().map(|&it| format!("{:?}", sheet.name(it)))),
        };
        let image = sheet.name(self.image);
        let mut text = format!("images in {image:?}, labels in {labels}");
        if let Some(split) = self.split {
            text += &format!(", splits in {:?}", sheet.name(split));
        }
        if let Some(group) = self.group {
            text += &format!(
                ", groups in {:?}: each stays on one side of a hold-out or a fold, unless --group-column is none",
                sheet.name(group)
            );
        }
        text
    }
}

/// Each of `names` is a column, or else several with commas between them.
fn given_labels(sheet: &Sheet, names: &[String]) -> Result<Vec<usize>> {
    let mut columns = Vec::new();
    for name in names {
        let is_whole = (0..sheet.width()).any(|it| sheet.name(it) == name);
        for part in name.split(|letter| letter == ',' && !is_whole) {
            let column = sheet.named(part, "--label-column")?;
            columns.extend(Some(column).filter(|it| !columns.contains(it)));
        }
    }
    Ok(columns)
}

fn find_labels(
    sheet: &Sheet,
    mut rest: Vec<usize>,
    options: &OpenOptions,
    asked: &[String],
) -> Result<Vec<usize>> {
    let usual = options.usual.iter().flat_map(|it| &it.labels);
    let usual: Option<Vec<_>> = usual.map(|name| sheet.column(name)).collect();
    let asked = asked.iter().filter_map(|name| sheet.column(name));
    let asked = asked.filter(|&it| image_rank(sheet.name(it)).is_none());
    for mut hinted in [usual.unwrap_or_default(), asked.collect()] {
        hinted.retain(|column| rest.contains(column));
        hinted.sort_unstable();
        if hinted.len() == 1 || (hinted.len() > 1 && hinted.iter().all(|&it| is_flags(sheet, it))) {
            return Ok(hinted);
        }
    }

    let name = |column: usize| sheet.name(column);
    let named = rest.iter().filter(|&&it| label_rank(name(it)).is_some());
    let named = best(&Vec::from_iter(named.copied()), |it| label_rank(name(it)));
    rest.retain(|&it| {
        let is_key = is_index_name(name(it)) || image_rank(name(it)).is_some();
        let is_group = group_rank(name(it)).is_some() && !is_flags(sheet, it);
        !is_key && !is_group && sheet.cells(it).any(|cell| !cell.is_empty())
    });
    let flags = Vec::from_iter(rest.iter().copied().filter(|&it| is_flags(sheet, it)));
    let is_one_hot = |row: usize| {
        let ones = flags
            .iter()
            .filter(|&&it| flag(sheet.cell(row, it)) == Some(true));
        ones.count() == 1
    };
    let mostly_one_hot =
        || 10 * (0..sheet.len()).filter(|&it| is_one_hot(it)).count() > 9 * sheet.len();
    let repeating = || Vec::from_iter(rest.iter().copied().filter(|&it| sheet.repeats(it)));
    let candidates = match (&named[..], &rest[..]) {
        ([_, ..], _) => named,
        (_, [] | [_]) => rest.clone(),
        _ if flags.len() > 1
            && (flags == rest || options.tags == Tags::Always || mostly_one_hot()) =>
        {
            return Ok(flags);
        }
        _ => Some(repeating())
            .filter(|it| !it.is_empty())
            .unwrap_or(rest.clone()),
    };
    let cause = match candidates[..] {
        [_] => return Ok(candidates),
        [] => "has no column of labels".into(),
        _ => format!("may have its labels in any of {}", sheet.listed(candidates)),
    };
    Err(sheet.error_with_columns(&cause, "name it with --label-column"))
}

/// Whether it is a column of 0 and 1. A few other cells are mistakes, which reading it reports.
fn is_flags(sheet: &Sheet, column: usize) -> bool {
    sheet.share(column, |cell| flag(cell).is_some()) >= 0.95
}

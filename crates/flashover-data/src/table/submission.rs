//! A competition's sample submission: which images it asks about, and in which form.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use flashover_profile::printable_lines;

use super::columns::{image_column, image_column_by_name};
use super::labels::{SEPARATORS, label_key, number};
use super::locate::Locator;
use super::names::{label_rank, name_key};
use super::rows::{folder_of, missing_file, one_file};
use super::sheet::Sheet;
use super::{ColumnNames, OnBadRow, OpenOptions};
use crate::{Error, Images, Result, Split, text};

/// Whether a spreadsheet would run `cell` as a formula. It reads a plain number as one.
#[doc(hidden)]
pub fn is_formula(cell: &str) -> bool {
    let is_sign = matches!(cell, "+" | "-");
    cell.starts_with(['=', '+', '-', '@', '\t', '\r']) && number(cell).is_none() && !is_sign
}

/// What a column is filled with.
#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Unchanged,
    Label,
    Probability(usize),
}

#[doc(hidden)]
pub struct Submission {
    sheet: Sheet,
    answers: Vec<Answer>,
    classes: Vec<String>,
    separator: char,
    /// The row of each of the images.
    rows: Vec<usize>,
    pub images: Images,
    /// What the columns were taken for.
    pub summary: String,
    pub warnings: Vec<String>,
}

impl Submission {
    /// For a model with the classes and the usual columns of `options`.
    pub fn read(path: &Path, options: &OpenOptions, is_multi_label: bool) -> Result<Self> {
        let mut sheet = Sheet::read(path)?;
        if sheet.delimiter.is_none() {
            return Err(sheet.error("is no CSV or TSV file"));
        }
        let home = folder_of(path);
        let locator = Locator::new(home, home, &options.images)?.avoiding(Some(Split::Train));
        let id = match image_column(&mut sheet, &locator, Split::Test, options)? {
            Some(column) => column,
            None => image_column_by_name(&sheet, &locator)?,
        };
        let (classes, usual) = (&options.classes, options.usual.as_ref());
        let answers = answers(&sheet, id, classes, usual, is_multi_label)?;
        let label = answers.iter().position(|&it| it == Answer::Label);
        refuse_unsafe(&sheet, if label.is_some() { classes } else { &[] })?;
        let shown = label.and_then(|column| separator_in(&sheet, column, classes));
        let has_spaces = classes.iter().any(|it| it.contains(' '));
        let separator = shown.or(usual.and_then(|it| it.separator));

        let (mut rows, mut files, mut missing) = (Vec::new(), Vec::<PathBuf>::new(), Vec::new());
        let found = locator.find(&Vec::from_iter(sheet.cells(id)), Split::Test);
        for (row, found) in found.into_iter().enumerate() {
            match one_file(&sheet, (row, id), found)? {
                Some(file) => {
                    rows.push(row);
                    files.push(file);
                }
                None => missing.push(missing_file(&sheet, (row, id), &locator)),
            }
        }
        if !missing.is_empty() && (options.on_bad_row == OnBadRow::Error || rows.is_empty()) {
            let help = "name the images' folder as PATH; with --on-bad-image skip, such a row stays as it is";
            return Err(Error::bad_input(missing.swap_remove(0)).help(help));
        }
        Ok(Self {
            summary: summary(&sheet, id, &answers, classes),
            sheet,
            answers,
            classes: classes.clone(),
            separator: separator.unwrap_or(if has_spaces { ';' } else { ' ' }),
            rows,
            images: Images::of_files(files),
            warnings: missing,
        })
    }

    pub fn asks_for_probabilities(&self) -> bool {
        (self.answers.iter()).any(|it| matches!(it, Answer::Probability(_)))
    }

    /// The file's text, given each image's classes and the probabilities of all. The row of an
    /// image that has none stays as it was.
    pub fn fill(&self, predictions: &[Option<(Vec<usize>, Vec<f32>)>]) -> Result<String> {
        let mut of_rows = vec![None; self.sheet.len()];
        (self.rows.iter().zip(predictions)).for_each(|(&row, it)| of_rows[row] = it.as_ref());
        let mut writer = csv::WriterBuilder::new()
            .delimiter(self.sheet.delimiter.unwrap_or(b','))
            .from_writer(Vec::new());
        writer
            .write_record(&self.sheet.header)
            .map_err(Error::failure)?;
        for (row, prediction) in of_rows.into_iter().enumerate() {
            let written = self.sheet.untrimmed(row).chain(std::iter::repeat(""));
            let cell = |(answer, written): (&Answer, &str)| match (answer, prediction) {
                (Answer::Label, Some((classes, _))) => {
                    let names = Vec::from_iter(classes.iter().map(|&it| &*self.classes[it]));
                    names.join(self.separator.encode_utf8(&mut [0; 4]))
                }
                (&Answer::Probability(class), Some((_, all))) => all[class].to_string(),
                _ => written.into(),
            };
            let cells = self.answers.iter().zip(written).map(cell);
            writer.write_record(cells).map_err(Error::failure)?;
        }
        let bytes = writer
            .into_inner()
            .map_err(|it| Error::failure(it.into_error()))?;
        String::from_utf8(bytes).map_err(Error::failure)
    }
}

fn answers(
    sheet: &Sheet,
    id: usize,
    classes: &[String],
    usual: Option<&ColumnNames>,
    is_multi_label: bool,
) -> Result<Vec<Answer>> {
    let mut open: Vec<_> = (0..sheet.width()).filter(|&it| it != id).collect();
    open.retain(|&it| !sheet.name(it).is_empty());
    let mut answers = vec![Answer::Unchanged; sheet.width()];
    let exact: HashMap<_, _> = classes.iter().map(|it| &**it).zip(0..).collect();
    let alike: HashMap<_, _> = classes.iter().map(|it| label_key(it)).zip(0..).collect();
    let class_of = |name: &str| exact.get(name).or(alike.get(&label_key(name))).copied();
    // `class_0` and `prob_cat` name a class too.
    let in_header = |&column: &usize| {
        let name = sheet.name(column);
        class_of(name).or_else(|| class_of(name.split_once(['_', ' ', '.'])?.1))
    };
    let named: Vec<_> = open.iter().map(in_header).collect();
    let count = named.iter().flatten().count();
    let is_usual = |name: &str| {
        usual.is_some_and(|it| it.labels.len() == 1 && name_key(&it.labels[0]) == name_key(name))
    };
    let is_label = |&it: &usize| is_usual(sheet.name(it)) || label_rank(sheet.name(it)).is_some();
    let labels = match open[..] {
        _ if count > 0 && count == open.len() => Vec::new(),
        [only] => vec![only],
        _ => Vec::from_iter(
            open.iter()
                .zip(&named)
                .filter(|it| it.1.is_none())
                .map(|it| *it.0)
                .filter(is_label),
        ),
    };
    let has_all = count == classes.len() || (count == open.len() && count > 0);
    if labels.len() > 1 || (labels.is_empty() && !has_all) {
        let cause = "asks for neither one label nor a probability a class";
        let help = format!("the model has the classes {}", text::some_names(classes));
        return Err(sheet.error_with_columns(cause, &help));
    }
    for (&column, class) in open.iter().zip(named).filter(|_| has_all) {
        answers[column] = class.map_or(Answer::Unchanged, Answer::Probability);
    }
    if let [column] = labels[..] {
        let is_share = |cell: &str| {
            number(cell).is_some_and(|it| 0.0 < it && it < 1.0) && class_of(cell).is_none()
        };
        let key = name_key(sheet.name(column));
        let is_named = (key.starts_with("prob") || key == "score") && !is_usual(sheet.name(column));
        let wants_share = is_named || sheet.cells(column).any(is_share);
        answers[column] = match wants_share {
            true if classes.len() == 2 && !is_multi_label => Answer::Probability(positive(classes)),
            true => {
                let cause = format!(
                    "asks for one probability, but the model has {} classes",
                    classes.len()
                );
                return Err(sheet.error_with_columns(&cause, "give it a column for each class"));
            }
            false => Answer::Label,
        };
    }
    Ok(answers)
}

/// Which of two classes a lone probability is that of: the second, unless it is a plain no.
fn positive(classes: &[String]) -> usize {
    usize::from(super::labels::flag(&classes[1]) != Some(false))
}

/// What separates the tags of the placeholders in `column`, if any has several.
fn separator_in(sheet: &Sheet, column: usize, classes: &[String]) -> Option<char> {
    let parts = |separator: char, cell: &str| {
        cell.contains(separator)
            && (cell.split(separator)).all(|tag| classes.iter().any(|it| it == tag.trim()))
    };
    let mut separators = SEPARATORS.into_iter().chain([' ']);
    separators.find(|&it| sheet.sample(column, 100).any(|cell| parts(it, cell)))
}

/// A scorer needs each cell exactly as it is, so one that cannot be printed safely is refused.
fn refuse_unsafe(sheet: &Sheet, labels: &[String]) -> Result<()> {
    let is_unprintable = |cell: &str| printable_lines(cell) != cell || cell.contains('\u{fffd}');
    if let Some(label) = labels
        .iter()
        .find(|it| is_formula(it) || is_unprintable(it))
    {
        let cause = format!(
            "a spreadsheet or a terminal would run the label {label:?} as a formula or a command, and a submission cannot escape it"
        );
        return Err(
            Error::bad_input(cause).help("rename the class with --classes; --csv escapes it")
        );
    }
    let cause = "a cell has a control character, or is not in UTF-8";
    match (0..sheet.len()).find(|&row| sheet.untrimmed(row).any(is_unprintable)) {
        Some(row) => Err(sheet.error_in(row, cause)),
        None if sheet.header.iter().any(|it| is_unprintable(it)) => {
            Err(sheet.error(format_args!("has a header in which {cause}")))
        }
        None => Ok(()),
    }
}

fn summary(sheet: &Sheet, id: usize, answers: &[Answer], classes: &[String]) -> String {
    let filled = answers.iter().enumerate().filter_map(|(column, answer)| {
        let name = sheet.name(column);
        match *answer {
            Answer::Unchanged => None,
            Answer::Label => Some(format!("the label in {name:?}")),
            Answer::Probability(class) => Some(format!(
                "the probability of {:?} in {name:?}",
                classes[class]
            )),
        }
    });
    let filled = crate::some_of(Vec::from_iter(filled).into_iter());
    format!(
        "{}: images in {:?}, {filled}",
        crate::path_text(&sheet.path),
        sheet.name(id)
    )
}

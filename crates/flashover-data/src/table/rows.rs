//! A table's rows, each with its file and its split.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::OpenOptions;
use super::columns::{Columns, image_column, image_column_by_name};
use super::labels::{flag, is_missing};
use super::locate::{Found, Locator};
use super::sheet::{ITEM, Sheet};
use crate::source::{SPLITS, split_of};
use crate::{Result, Split, path_text};

/// A table before it is read.
pub(super) struct Candidate {
    pub path: PathBuf,
    /// The split that it or its folder is named for.
    pub split: Option<Split>,
    /// The folder that its images are below.
    pub root: PathBuf,
}

pub(super) struct Rows {
    pub sheet: Sheet,
    pub columns: Columns,
    locator: Locator,
    /// The split whose images it names.
    named: Option<Split>,
}

/// The folder that `file` is in.
pub(super) fn folder_of(file: &Path) -> &Path {
    let parent = file.parent().filter(|it| !it.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

impl Candidate {
    /// The sheet with its image column, unless it names no image and `may_be_unrelated`.
    fn open(
        &self,
        options: &OpenOptions,
        may_be_unrelated: bool,
    ) -> Result<Option<(Sheet, Locator, usize)>> {
        let mut sheet = match Sheet::read(&self.path) {
            Err(_) if may_be_unrelated => return Ok(None),
            sheet => sheet?,
        };
        let locator = Locator::new(folder_of(&self.path), &self.root, &options.images)?;
        let locator = locator.avoiding(self.labels_training_alone().then_some(Split::Test));
        let split = self.split.unwrap_or(Split::Train);
        let image = match image_column(&mut sheet, &locator, split, options)? {
            Some(column) => column,
            None if may_be_unrelated => return Ok(None),
            None => image_column_by_name(&sheet, &locator)?,
        };
        Ok(Some((sheet, locator, image)))
    }

    /// `asked` are the columns of a sample submission beside it.
    pub fn read(
        &self,
        options: &OpenOptions,
        asked: &[String],
        may_be_unrelated: bool,
    ) -> Result<Option<Rows>> {
        let Some((sheet, locator, image)) = self.open(options, may_be_unrelated)? else {
            return Ok(None);
        };
        Ok(Some(Rows {
            columns: Columns::of(&sheet, image, options, asked)?,
            sheet,
            locator,
            named: self.split,
        }))
    }

    /// As a further split of the data set that `first` begins, unless it lacks those labels.
    pub fn read_beside(&self, first: &Rows, options: &OpenOptions) -> Result<Option<Rows>> {
        let options = OpenOptions {
            image_column: None,
            usual: Some(first.names()),
            ..options.clone()
        };
        let opened = self.open(&options, self.split == Some(Split::Test))?;
        Ok(opened.and_then(|(sheet, locator, image)| {
            Some(Rows {
                columns: first.columns.in_another(&first.sheet, &sheet, image)?,
                sheet,
                locator,
                named: self.split,
            })
        }))
    }
}

impl Rows {
    pub fn names(&self) -> super::ColumnNames {
        let name = |&column: &usize| self.sheet.name(column).to_owned();
        super::ColumnNames {
            image: name(&self.columns.image),
            labels: self.columns.labels.iter().map(name).collect(),
            separator: None,
        }
    }

    /// Each row's file, if it has one, and its split.
    pub fn locate(&self) -> Result<Vec<(Option<PathBuf>, Split)>> {
        let (sheet, own) = (&self.sheet, self.named.unwrap_or(Split::Train));
        let mut splits = vec![own; sheet.len()];
        if let Some(column) = self.columns.split {
            for (row, cell) in sheet.cells(column).enumerate() {
                splits[row] = sheet.split_in(column, cell).ok_or_else(|| {
                    let cause = format!("{cell:?} in {:?} is no split", sheet.name(column));
                    (sheet.error_in(row, cause))
                        .help("write train, val or test, or give --split-column none")
                })?;
            }
        }
        let mut files = vec![None; sheet.len()];
        for split in SPLITS {
            let rows = Vec::from_iter((0..sheet.len()).filter(|&row| splits[row] == split));
            let cells = Vec::from_iter(rows.iter().map(|&row| sheet.cell(row, self.columns.image)));
            for (&row, found) in rows.iter().zip(self.locator.find(&cells, split)) {
                files[row] = one_file(sheet, (row, self.columns.image), found)?;
            }
        }
        if self.named.is_none() && self.columns.split.is_none() {
            splits = self.splits_by_folder(&files).unwrap_or(splits);
        }
        Ok(files.into_iter().zip(splits).collect())
    }

    /// The splits of files that all lie in folders such as `train/` and `val/`.
    fn splits_by_folder(&self, files: &[Option<PathBuf>]) -> Option<Vec<Split>> {
        let home = folder_of(&self.sheet.path);
        let split = |file: &Option<PathBuf>| match file {
            Some(file) => (file.strip_prefix(home).ok()?.parent()?.iter())
                .find_map(|folder| split_of(folder.to_str()?)),
            None => Some(Split::Train),
        };
        let splits: Vec<_> = files.iter().map(split).collect::<Option<_>>()?;
        let mut found = splits.iter().zip(files).filter(|it| it.1.is_some());
        found.any(|it| *it.0 == Split::Train).then_some(splits)
    }

    pub fn why_missing(&self, row: usize) -> String {
        missing_file(&self.sheet, (row, self.columns.image), &self.locator)
    }

    /// A row's label. That of several columns is the list of those that have a 1.
    pub fn label(&self, row: usize) -> Result<Cow<'_, str>> {
        let sheet = &self.sheet;
        if let [column] = self.columns.labels[..] {
            return Ok(sheet.cell(row, column).into());
        }
        let mut list = String::from(ITEM);
        for &column in &self.columns.labels {
            let (name, cell) = (sheet.name(column), sheet.cell(row, column));
            match flag(cell) {
                Some(true) => list.extend([name, ITEM.encode_utf8(&mut [0])]),
                Some(false) => {}
                None => {
                    let cause = format!("{cell:?} in {name:?} is neither 0 nor 1");
                    let help = "several label columns hold 0 or 1; --label-column names others";
                    return Err(sheet.error_in(row, cause).help(help));
                }
            }
        }
        Ok(list.into())
    }

    /// Whether a row leaves its label cells empty, which is not the same as 0 in each.
    pub fn is_blank(&self, row: usize) -> bool {
        let mut columns = self.columns.labels.iter();
        columns.all(|&column| is_missing(self.sheet.cell(row, column)))
    }
}

/// The file that was `found` for a cell, which must not fit several.
pub(super) fn one_file(
    sheet: &Sheet,
    (row, column): (usize, usize),
    found: Found,
) -> Result<Option<PathBuf>> {
    match found {
        Found::File(file) => Ok(Some(file)),
        Found::Missing => Ok(None),
        Found::Several(files) => {
            let [first, second] = files.map(|file| path_text(&file));
            let cell = sheet.cell(row, column);
            let error = sheet.error_in(row, format!("{cell:?} could be {first} or {second}"));
            Err(error.help("name the folder with --images, or write the whole path"))
        }
    }
}

pub(super) fn missing_file(
    sheet: &Sheet,
    (row, column): (usize, usize),
    locator: &Locator,
) -> String {
    let (place, folders) = (sheet.place(row), locator.searched_folders());
    match sheet.cell(row, column) {
        "" => format!("{place}: no image is named in {:?}", sheet.name(column)),
        cell if cell.contains('\u{fffd}') => format!("{place}: {cell:?} is not in UTF-8"),
        cell => format!("{place}: there is no image {cell:?} in {folders}"),
    }
}

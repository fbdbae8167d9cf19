//! Data sets whose labels are in a table beside the images.

mod assemble;
mod columns;
mod find;
mod labels;
mod locate;
mod names;
mod rows;
mod sheet;
mod submission;

use std::path::PathBuf;

use crate::Problem;
pub use columns::ColumnNames;
pub(crate) use find::{no_table, open_file, open_folder};
pub(crate) use sheet::is_table;
pub use submission::{Submission, is_formula};

/// How [`ImageData::open_with`](crate::ImageData::open_with) reads a data set. A column that is
/// not named here is found from the table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OpenOptions {
    /// Folders that are named like these are class folders, and labels like these stay as they are.
    pub classes: Vec<String>,
    /// The column of paths or ids.
    pub image_column: Option<String>,
    /// The column of labels, or a column of 0 and 1 for each class.
    pub label_columns: Vec<String>,
    /// The column that says which split a row is in, or `none`.
    pub split_column: Option<String>,
    /// The column of what must stay on one side of a hold-out, such as a patient, or `none`.
    pub group_column: Option<String>,
    /// Where the images are, if not in or below the table's folder.
    pub images: Vec<PathBuf>,
    /// Whether an image may have several labels.
    pub tags: Tags,
    /// What happens to a bad row.
    pub on_bad_row: OnBadRow,
    /// The columns that some weights were trained from, which are preferred.
    #[doc(hidden)]
    pub usual: Option<ColumnNames>,
}

/// Whether a table gives an image any number of tags, or one class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tags {
    /// One class. A table that plainly holds tags is an error.
    #[default]
    Refuse,
    /// One class, whatever the cell holds.
    Never,
    /// Tags if the table plainly holds them.
    Detect,
    /// Tags.
    Always,
}

/// What happens to a row that lacks its file or its label, or contradicts another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnBadRow {
    /// An error that names it.
    #[default]
    Error,
    /// Likewise, but a missing file is passed over with a warning.
    SkipMissingFiles,
    /// It is left out, for [`check`](crate::check()) to report.
    Report,
}

impl OpenOptions {
    pub(crate) fn names_a_column(&self) -> bool {
        let is_name = |it: &String| !it.eq_ignore_ascii_case("none");
        let optional = self.split_column.iter().chain(&self.group_column);
        self.image_column.is_some()
            || !self.label_columns.is_empty()
            || optional.into_iter().any(is_name)
    }
}

/// What a data set keeps of its tables.
#[derive(Debug)]
pub(crate) struct Table {
    pub columns: ColumnNames,
    /// Which files and columns were taken.
    pub summary: String,
    pub problems: Vec<Problem>,
}

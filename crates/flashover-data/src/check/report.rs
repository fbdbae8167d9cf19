//! What a check found.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use flashover_profile::printable;

use crate::choice::choice;
use crate::{path_text, some_of};

/// The problems of each kind that the text lists.
const SHOWN: usize = 20;

choice! {
    /// The ways in which a data set can hurt training, the gravest first.
    #[derive(PartialOrd, Ord)]
    ProblemKind {
        /// A file that cannot be decoded.
        Unreadable = "unreadable",
        /// A table's row whose image is not there.
        MissingFile = "missing_file",
        /// A table's row without a label.
        MissingLabel = "missing_label",
        /// An image with two different labels, in two rows or as two copies.
        LabelConflict = "label_conflict",
        /// A JPEG that decodes to partly wrong pixels.
        Damaged = "damaged",
        /// A class folder without images.
        EmptyClass = "empty_class",
        /// A class that one split has and another lacks.
        MissingClass = "missing_class",
        /// A training image or a group that is in the validation or test split too.
        Leak = "leak",
        /// An image with the same pixels as an earlier one.
        Duplicate = "duplicate",
        /// A class with less than a tenth of the largest one's training images.
        UnbalancedClass = "unbalanced_class",
        /// An image whose extension is another format's, or no image format's.
        WrongExtension = "wrong_extension",
        /// An image whose label is among those that a model agrees with least.
        SuspectLabel = "suspect_label",
    }
}

/// One thing that would hurt training.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The file, the class folder or the table.
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    /// What kind of problem it is.
    pub kind: ProblemKind,
    /// A sentence that names the path and says what is wrong.
    pub message: String,
    /// The row of a table that it is in, as a spreadsheet numbers it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<usize>,
    /// The earlier image that it is a copy of.
    #[serde(
        skip_serializing_if = "Option::is_none",
        serialize_with = "as_optional_text"
    )]
    pub copy_of: Option<PathBuf>,
    /// What speaks against a suspect label.
    #[serde(flatten)]
    pub suspicion: Option<Suspicion>,
}

/// What a model that has not seen an image makes of its label.
#[derive(Clone, Debug, Serialize)]
pub struct Suspicion {
    /// One minus the predicted probability of the label, or of the least likely of its yes-or-no
    /// tags.
    pub score: f64,
    /// The image's class, or its tags.
    pub label: String,
    /// The likeliest other class, or the likeliest other tags.
    pub likelier_class: String,
    /// Whether the model is sure enough to call the label wrong.
    pub likely_wrong: bool,
}

impl Problem {
    pub(crate) fn new(kind: ProblemKind, path: PathBuf, message: String) -> Self {
        Self {
            path,
            kind,
            message,
            row: None,
            copy_of: None,
            suspicion: None,
        }
    }

    pub(crate) fn in_row(self, row: usize) -> Self {
        Self {
            row: Some(row),
            ..self
        }
    }

    /// That of an image whose label is suspect.
    pub fn suspect(path: PathBuf, suspicion: Suspicion) -> Self {
        let Suspicion {
            score,
            label,
            likelier_class,
            ..
        } = &suspicion;
        let (file, verdict) = (
            path_text(&path),
            match suspicion.likely_wrong {
                true => "likely wrong: it looks like",
                false => "perhaps right, or else",
            },
        );
        let message = format!(
            "{file} is labelled {label:?}, which is {verdict} {likelier_class:?} (score {score:.2})"
        );
        Self {
            suspicion: Some(suspicion),
            ..Self::new(ProblemKind::SuspectLabel, path, message)
        }
    }

    /// Whether it is a label that is among the most suspect, but not likely wrong.
    fn is_mere_doubt(&self) -> bool {
        self.suspicion.as_ref().is_some_and(|it| !it.likely_wrong)
    }
}

fn as_optional_text<S: Serializer>(
    path: &Option<PathBuf>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    path.as_deref().map(path_text).serialize(serializer)
}

/// JSON has no way to write a name that is not Unicode.
fn as_text<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path_text(path))
}

/// What [`check`](super::check()) found. It displays as a summary for people.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The images in all splits, readable or not.
    pub images: usize,
    /// The number of classes.
    pub classes: usize,
    /// Each class's name, and its images in all splits.
    #[serde(skip)]
    pub class_counts: Vec<(String, usize)>,
    /// Sorted by kind.
    pub problems: Vec<Problem>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        for problem in &self.problems {
            let messages = kinds.entry(problem.kind).or_default();
            messages.extend((!problem.is_mere_doubt()).then_some(&problem.message));
        }
        let doubts = self.problems.iter().filter(|it| it.is_mere_doubt()).count();
        for (kind, messages) in kinds {
            write!(f, "{kind}: {}", messages.len())?;
            if kind == ProblemKind::SuspectLabel {
                write!(
                    f,
                    " likely wrong; --json and -o PAGE.html have the next {doubts} most suspect too"
                )?;
            }
            writeln!(f)?;
            for message in messages.iter().take(SHOWN) {
                writeln!(f, "  {}", printable(message))?;
            }
            if messages.len() > SHOWN {
                writeln!(
                    f,
                    "  and {} more, which --json lists",
                    messages.len() - SHOWN
                )?;
            }
        }
        let class = |(name, count): &(String, usize)| format!("{} ({count})", printable(name));
        writeln!(
            f,
            "classes: {}",
            some_of(self.class_counts.iter().map(class))
        )?;
        let count =
            |count: usize, one, many| format!("{count} {}", if count == 1 { one } else { many });
        let images = count(self.images, "image", "images");
        let classes = count(self.classes, "class", "classes");
        write!(
            f,
            "{images}, {classes}, {}",
            count(self.problems.len() - doubts, "problem", "problems")
        )
    }
}

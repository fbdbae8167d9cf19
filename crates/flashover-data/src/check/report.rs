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
        /// A JPEG that decodes to partly wrong pixels.
        Damaged = "damaged",
        /// A class folder without images.
        EmptyClass = "empty_class",
        /// A class that one split has and another lacks.
        MissingClass = "missing_class",
        /// A training image that is in the validation or test split too.
        Leak = "leak",
        /// An image with the same pixels as an earlier one.
        Duplicate = "duplicate",
        /// A class with less than a tenth of the largest one's training images.
        UnbalancedClass = "unbalanced_class",
        /// An image whose extension is another format's, or no image format's.
        WrongExtension = "wrong_extension",
    }
}

/// One thing that would hurt training.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The file or the class folder.
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    /// What kind of problem it is.
    pub kind: ProblemKind,
    /// A sentence that names the path and says what is wrong.
    pub message: String,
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
            kinds
                .entry(problem.kind)
                .or_default()
                .push(&problem.message);
        }
        for (kind, messages) in kinds {
            writeln!(f, "{kind}: {}", messages.len())?;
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
            count(self.problems.len(), "problem", "problems")
        )
    }
}

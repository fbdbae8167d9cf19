//! Choosing parameters by name.

use globset::{Glob, GlobSet};

use crate::{Error, Result};

/// `globset` recurses into nested braces.
const MAX_LEN: usize = 4096;

/// A glob over parameter names. One that matches a module matches everything inside it.
///
/// `*` also crosses dots: `*.bias` is every bias, and `layer{1,2}` is two whole stages.
#[derive(Clone, Debug)]
pub struct Pattern(GlobSet);

impl Pattern {
    /// Parses `glob`.
    pub fn new(glob: &str) -> Result<Self> {
        if glob.len() > MAX_LEN {
            let cause = format!("a pattern has at most {MAX_LEN} bytes, not {}", glob.len());
            return Err(Error::bad_input(cause));
        }
        // A lone matcher would panic where a set gives an error.
        let set = Glob::new(glob).and_then(|glob| GlobSet::new([glob]));
        set.map(Self)
            .map_err(|cause| Error::bad_input(cause.to_string()))
    }

    /// Whether the pattern matches `name` or a module that holds it.
    pub fn matches(&self, name: &str) -> bool {
        let mut ends = name
            .match_indices('.')
            .map(|(end, _)| end)
            .chain([name.len()]);
        ends.any(|end| self.0.is_match(&name[..end]))
    }
}

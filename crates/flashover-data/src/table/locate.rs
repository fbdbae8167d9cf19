//! From the cells that name images to their files.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::names::is_derived;
use crate::source::folders::{files_of, is_image};
use crate::source::split_of;
use crate::{Error, Result, Split, class_key};

/// How many folders a path from another machine may begin with.
const MAX_DROPPED_FOLDERS: usize = 16;

#[derive(Clone, PartialEq)]
pub(super) enum Found {
    File(PathBuf),
    Missing,
    /// Two of the files that fit equally well.
    Several(Box<[PathBuf; 2]>),
}

pub(super) struct Locator {
    /// The folders that a cell's path may start from.
    starts: Vec<PathBuf>,
    /// The folders to search, and single files.
    roots: Vec<PathBuf>,
    /// Whether the user has named those.
    are_given: bool,
    /// A split whose folders are not searched, since their ids may be those of other images.
    avoided: Option<Split>,
    /// Each image, and its root. They are listed only if some cell is no plain path.
    files: OnceCell<Vec<(Box<Path>, usize)>>,
}

/// The best file so far for one cell.
struct Match {
    file: usize,
    rival: Option<usize>,
    /// The index of its [`Base`].
    base: usize,
}

/// A folder that some cells are relative to.
struct Base {
    rank: usize,
    /// Whether a cell fits a file here, and one elsewhere better. Then its files are other images.
    has_lost: bool,
}

impl Locator {
    /// For a table in `home`. It searches the `given` folders, or without any, `root`.
    pub fn new(home: &Path, root: &Path, given: &[PathBuf]) -> Result<Self> {
        for folder in given {
            (folder.metadata()).map_err(|cause| Error::reading(folder, cause))?;
        }
        let or = |folder: &Path| match given {
            [] => vec![folder.into()],
            _ => given.to_vec(),
        };
        Ok(Self {
            starts: or(home),
            roots: or(root),
            are_given: !given.is_empty(),
            avoided: None,
            files: OnceCell::new(),
        })
    }

    pub fn avoiding(self, split: Option<Split>) -> Self {
        let avoided = split.filter(|_| !self.are_given);
        Self { avoided, ..self }
    }

    /// Where it searches, as a message says it.
    pub fn searched_folders(&self) -> String {
        crate::some_of(self.roots.iter().map(|it| crate::path_text(it)))
    }

    /// The file of a cell that is a plain path.
    pub fn follow(&self, cell: &str) -> Found {
        let path = normalize_path(cell);
        // A bare id is left to the search, which spares a system call for each row.
        let starts = self.starts.iter().filter(|_| path.contains(['.', '/']));
        let mut files = starts.map(|it| it.join(&path)).filter(|it| it.is_file());
        match (files.next(), files.next()) {
            (Some(first), Some(second)) if first != second => {
                Found::Several([first, second].into())
            }
            (first, _) => first.map_or(Found::Missing, Found::File),
        }
    }

    /// The file of each of `cells`, which name images of `split`.
    pub fn find(&self, cells: &[&str], split: Split) -> Vec<Found> {
        let mut found: Vec<_> = cells.iter().map(|cell| self.follow(cell)).collect();
        for dropped in 0..=MAX_DROPPED_FOLDERS {
            for ignores_case in [false, true] {
                let open = found.iter_mut().zip(cells);
                let open = open.filter(|(found, _)| **found == Found::Missing);
                let open = open.filter_map(|(found, cell)| {
                    let rest = normalize_path(cell)
                        .splitn(dropped + 1, '/')
                        .nth(dropped)?
                        .to_owned();
                    Some((key(&rest, ignores_case), found))
                });
                self.search(open.collect(), ignores_case, split);
            }
            // Paths that all lead nowhere may begin outside the folders that the user has named.
            if !self.are_given || found.iter().any(|it| *it != Found::Missing) {
                break;
            }
        }
        found
    }

    /// Matches each key with the ends of the files' paths, with or without their extensions.
    fn search(&self, open: Vec<(String, &mut Found)>, ignores_case: bool, split: Split) {
        if open.is_empty() {
            return;
        }
        let files = self.files.get_or_init(|| self.list());
        let mut matches: HashMap<&str, Option<Match>> =
            open.iter().map(|(key, _)| (&**key, None)).collect();
        let (mut bases, mut places) = (Vec::new(), HashMap::<String, Option<usize>>::new());
        for (file, (path, root)) in files.iter().enumerate() {
            let root = &self.roots[*root];
            let below = path.strip_prefix(root).ok().filter(|_| **path != *root);
            let text = key(
                &normalize_path(&below.unwrap_or(path).to_string_lossy()),
                ignores_case,
            );
            let name = text.rfind('/').map_or(0, |at| at + 1);
            let stem = text[name..].rfind('.').map(|at| name + at);
            let starts = [0].into_iter();
            let starts = starts.chain(text.match_indices('/').map(|(at, _)| at + 1));
            for (start, end) in starts.flat_map(|it| [(it, Some(text.len())), (it, stem)]) {
                let Some(best) = end.and_then(|end| matches.get_mut(&text[start..end])) else {
                    continue;
                };
                let place = places.entry(text[..start].into());
                let place = place.or_insert_with_key(|folder| {
                    let (rank, has_lost) = (self.rank(folder, split)?, false);
                    bases.push(Base { rank, has_lost });
                    Some(bases.len() - 1)
                });
                if let Some(base) = *place {
                    compete(best, file, base, &mut bases);
                }
            }
        }
        let path = |file: usize| files[file].0.to_path_buf();
        let outcomes = open.iter().map(|(key, _)| match matches[&**key] {
            Some(Match { base, .. }) if bases[base].has_lost => Found::Missing,
            Some(Match { file, rival, .. }) => match rival {
                Some(rival) => Found::Several([file, rival].map(path).into()),
                None => Found::File(path(file)),
            },
            None => Found::Missing,
        });
        let outcomes: Vec<_> = outcomes.collect();
        drop(matches);
        for ((_, found), outcome) in open.into_iter().zip(outcomes) {
            *found = outcome;
        }
    }

    /// How well `folder` suits the images of `split`, if at all: 0 is the best.
    fn rank(&self, folder: &str, split: Split) -> Option<usize> {
        let named = folder.split('/').find_map(split_of);
        let rank = match named {
            _ if folder.is_empty() => 0,
            Some(_) if named == self.avoided => return None,
            Some(named) if named == split => 1,
            None => 2,
            Some(Split::Train) => 3,
            Some(_) => 4,
        };
        Some(rank + 5 * usize::from(is_derived(folder)))
    }

    /// A folder that cannot be listed only leaves its images missing.
    fn list(&self) -> Vec<(Box<Path>, usize)> {
        let mut files = Vec::new();
        for (place, root) in self.roots.iter().enumerate() {
            let inside = files_of(root).flatten().filter(|file| is_image(file));
            let alone = root.is_file().then(|| root.clone());
            files.extend(inside.chain(alone).map(|file| (file.into(), place)));
        }
        files
    }
}

/// Makes `file` the `best` match of its cell, if its `base` ranks better, or its rival if as well.
fn compete(best: &mut Option<Match>, file: usize, base: usize, bases: &mut [Base]) {
    match best {
        Some(best) if bases[best.base].rank == bases[base].rank => best.rival = Some(file),
        Some(best) if bases[best.base].rank < bases[base].rank => bases[base].has_lost = true,
        _ => {
            let rival = None;
            if let Some(beaten) = best.replace(Match { file, rival, base }) {
                bases[beaten.base].has_lost = true;
            }
        }
    }
}

/// A path as Windows or a script may write it, in one form.
fn normalize_path(cell: &str) -> String {
    cell.replace('\\', "/").trim_start_matches("./").into()
}

fn key(path: &str, ignores_case: bool) -> String {
    match ignores_case {
        true => class_key(path).to_lowercase(),
        false => class_key(path).into(),
    }
}

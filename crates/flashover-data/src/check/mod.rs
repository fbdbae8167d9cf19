//! Finding what in a data set would hurt training.

mod inspect;
mod report;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indicatif::ProgressBar;

use crate::images::Store;
use crate::source::{Part, folders};
use crate::{ImageData, Images, Loader, Pass, Result, Split, class_key, path_text};
use inspect::Inspector;
pub use report::{Problem, ProblemKind, Report};

/// Decodes every image of `data` on `workers` threads, with a progress bar on a terminal.
///
/// What is wrong with a file or a class goes into the report, and is no error.
pub fn check(data: &ImageData, workers: usize) -> Result<Report> {
    let mut problems = Problems::default();
    let mut listings = Vec::new();
    for (split, part) in data.parts() {
        listings.push(match part {
            Part::Listed(images) => Listing::of_images(split, images),
            Part::Folder(root) => Listing::of_folder(split, root, &mut problems)?,
        });
    }
    problems.find_in_classes(&listings);
    let images = listings.iter().map(|listing| listing.items.len()).sum();
    problems.find_in_images(&listings, workers, &ProgressBar::new(images as u64))?;
    problems.0.sort_by_key(|problem| problem.kind);
    let count = |class: &String| {
        let counts = listings
            .iter()
            .filter_map(|it| it.counts.get(&*class_key(class)));
        (class.clone(), counts.sum())
    };
    Ok(Report {
        images,
        classes: data.classes().len(),
        class_counts: data.classes().iter().map(count).collect(),
        problems: problems.0,
    })
}

/// A split as it is, where [`ImageData::split`] would stop at the first fault.
struct Listing {
    split: Split,
    store: Arc<Store>,
    items: Vec<usize>,
    /// Each class's number of images. A folder without any has 0.
    counts: BTreeMap<String, usize>,
}

impl Listing {
    fn of_images(split: Split, images: &Images) -> Self {
        let counts = images.class_counts();
        Self {
            split,
            store: Arc::clone(&images.store),
            items: images.samples.iter().map(|sample| sample.item).collect(),
            counts: images.classes().iter().cloned().zip(counts).collect(),
        }
    }

    fn of_folder(split: Split, root: &Path, problems: &mut Problems) -> Result<Self> {
        let (mut paths, mut counts) = (Vec::new(), BTreeMap::new());
        for class in folders::subfolders(root)? {
            let (folder, start) = (root.join(&class), paths.len());
            for file in folders::files_of(&folder) {
                match file {
                    Ok(file) if folders::is_image(&file) => {
                        paths.push(Box::<Path>::from(file.strip_prefix(root).unwrap_or(&file)));
                    }
                    Ok(file) => {
                        if let Some(format) = folders::sniff(&file) {
                            let text = format!("holds {format}, but its extension keeps it out");
                            problems.add(ProblemKind::WrongExtension, file, &text);
                        }
                    }
                    Err(error) => problems.0.push(Problem {
                        path: folder.clone(),
                        kind: ProblemKind::Unreadable,
                        message: error.one_line(),
                    }),
                }
            }
            paths[start..].sort_unstable();
            *counts.entry(class_key(&class).into()).or_default() += paths.len() - start;
        }
        let items = (0..paths.len()).collect();
        let store = Arc::new(Store::Files {
            root: root.into(),
            paths,
        });
        Ok(Self {
            split,
            store,
            items,
            counts,
        })
    }
}

#[derive(Default)]
struct Problems(Vec<Problem>);

impl Problems {
    fn add(&mut self, kind: ProblemKind, path: PathBuf, text: &str) {
        let message = format!("{} {text}", path_text(&path));
        self.0.push(Problem {
            path,
            kind,
            message,
        });
    }

    fn find_in_classes(&mut self, listings: &[Listing]) {
        let mut owners = BTreeMap::new();
        for listing in listings.iter().rev() {
            let present = listing.counts.iter().filter(|&(_, &count)| count > 0);
            owners.extend(present.map(|(class, _)| (class, listing.split)));
        }
        for listing in listings {
            let folder = |class: &str| listing.store.origin().join(class);
            let largest = listing.counts.values().copied().max().unwrap_or(0);
            for (class, &count) in &listing.counts {
                if count == 0 {
                    self.add(ProblemKind::EmptyClass, folder(class), "has no images");
                } else if listing.split == Split::Train && 10 * count < largest {
                    let text =
                        format!("has {count} of the images, where the largest class has {largest}");
                    self.add(ProblemKind::UnbalancedClass, folder(class), &text);
                }
            }
            for (&class, owner) in &owners {
                if !listing.counts.contains_key(class) {
                    let text = format!("is missing, though the {owner} split has that class");
                    self.add(ProblemKind::MissingClass, folder(class), &text);
                }
            }
        }
    }

    fn find_in_images(
        &mut self,
        listings: &[Listing],
        workers: usize,
        bar: &ProgressBar,
    ) -> Result<()> {
        let mut firsts = HashMap::new();
        for listing in listings {
            let inspector = Inspector {
                store: Arc::clone(&listing.store),
                items: listing.items.clone(),
            };
            let loader = Loader::builder(inspector).workers(workers).build();
            for loaded in loader.iter(Pass::evaluation()) {
                for inspection in loaded?.batch {
                    bar.inc(1);
                    self.0.extend(inspection.problems);
                    let Some(fingerprint) = inspection.fingerprint else {
                        continue;
                    };
                    let (first, item) = *firsts
                        .entry(fingerprint)
                        .or_insert((listing, inspection.item));
                    let kind = match first.split {
                        split if split == listing.split && item == inspection.item => continue,
                        Split::Train if listing.split != Split::Train => ProblemKind::Leak,
                        _ => ProblemKind::Duplicate,
                    };
                    let text = format!(
                        "has the same pixels as {}",
                        first.store.path(item).display()
                    );
                    self.add(kind, listing.store.path(inspection.item), &text);
                }
            }
        }
        Ok(())
    }
}

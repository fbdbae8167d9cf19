//! Finding what in a data set would hurt training.

mod inspect;
mod likeness;
mod report;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indicatif::ProgressBar;

use crate::images::Store;
use crate::source::{Part, folders};
use crate::{ImageData, Images, Loader, Pass, Result, Split, class_key, path_text};
use inspect::Inspector;
pub use report::{Problem, ProblemKind, Report, Suspicion};

/// Decodes every image of `data` on `workers` threads, with a progress bar on a terminal.
///
/// What is wrong with a file or a class goes into the report, and is no error.
pub fn check(data: &ImageData, workers: usize) -> Result<Report> {
    inspect_all(data, workers, false)
}

/// Like [`check`], and it also finds copies that were resized or recompressed.
pub fn check_closely(data: &ImageData, workers: usize) -> Result<Report> {
    inspect_all(data, workers, true)
}

fn inspect_all(data: &ImageData, workers: usize, closely: bool) -> Result<Report> {
    let mut problems = Problems(data.table().map_or(Vec::new(), |it| it.problems.clone()));
    let table = data.table().map(|_| data.origin());
    let mut listings = Vec::new();
    for (split, part) in data.parts() {
        listings.push(match part {
            Part::Listed(images) => Listing::of_images(split, images, table.is_some()),
            Part::Folder(root) => Listing::of_folder(split, root, &mut problems)?,
        });
    }
    problems.find_in_classes(&listings, table);
    let images = listings.iter().map(|listing| listing.items.len()).sum();
    problems.find_in_images(
        &listings,
        workers,
        closely,
        &ProgressBar::new(images as u64),
    )?;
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
    /// Each item's class or tags.
    labels: Vec<Arc<str>>,
    /// Each class's number of images. A folder without any has 0.
    counts: BTreeMap<String, usize>,
}

impl Listing {
    fn of_images(split: Split, images: &Images, is_table: bool) -> Self {
        let keys = Vec::from_iter(
            images
                .classes()
                .iter()
                .map(|it| Arc::<str>::from(class_key(it))),
        );
        let label = |index| match images.tags(index) {
            &[only] => keys[only].clone(),
            tags => Vec::from_iter(tags.iter().map(|&tag| &*keys[tag]))
                .join(" ")
                .into(),
        };
        let counts = keys
            .iter()
            .map(|it| it.to_string())
            .zip(images.class_counts());
        Self {
            split,
            store: Arc::clone(&images.store),
            items: images.samples.iter().map(|sample| sample.item).collect(),
            labels: (0..images.len()).map(label).collect(),
            counts: counts
                .filter(|&(_, count)| count > 0 || !is_table)
                .collect(),
        }
    }

    fn of_folder(split: Split, root: &Path, problems: &mut Problems) -> Result<Self> {
        let (mut paths, mut labels, mut counts) = (Vec::new(), Vec::new(), BTreeMap::new());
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
                    Err(error) => problems.0.push(Problem::new(
                        ProblemKind::Unreadable,
                        folder.clone(),
                        error.one_line(),
                    )),
                }
            }
            paths[start..].sort_unstable();
            labels.resize(paths.len(), class_key(&class).into());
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
            labels,
            counts,
        })
    }
}

#[derive(Default)]
struct Problems(Vec<Problem>);

impl Problems {
    fn add(&mut self, kind: ProblemKind, path: PathBuf, text: &str) {
        let message = format!("{} {text}", path_text(&path));
        self.0.push(Problem::new(kind, path, message));
    }

    fn find_in_classes(&mut self, listings: &[Listing], table: Option<&Path>) {
        let mut owners = BTreeMap::new();
        for listing in listings.iter().rev() {
            let present = listing.counts.iter().filter(|&(_, &count)| count > 0);
            owners.extend(present.map(|(class, _)| (class, listing.split)));
        }
        for listing in listings {
            let mut add = |kind, class: &str, text: &str| match table {
                Some(table) => {
                    let text = format!("has a {} split in which {class:?} {text}", listing.split);
                    self.add(kind, table.into(), &text);
                }
                None => self.add(kind, listing.store.origin().join(class), text),
            };
            let largest = listing.counts.values().copied().max().unwrap_or(0);
            for (class, &count) in &listing.counts {
                if count == 0 {
                    add(ProblemKind::EmptyClass, class, "has no images");
                } else if listing.split == Split::Train && 10 * count < largest {
                    let text =
                        format!("has {count} of the images, where the largest class has {largest}");
                    add(ProblemKind::UnbalancedClass, class, &text);
                }
            }
            for (&class, owner) in &owners {
                if !listing.counts.contains_key(class) {
                    let text = format!("is missing, though the {owner} split has that class");
                    add(ProblemKind::MissingClass, class, &text);
                }
            }
        }
    }

    fn find_in_images(
        &mut self,
        listings: &[Listing],
        workers: usize,
        closely: bool,
        bar: &ProgressBar,
    ) -> Result<()> {
        let (mut firsts, mut distinct) = (HashMap::new(), Vec::new());
        for listing in listings {
            let inspector = Inspector {
                store: Arc::clone(&listing.store),
                items: listing.items.clone(),
                wants_thumbnails: closely,
            };
            let loader = Loader::builder(inspector).workers(workers).build();
            let mut places = (0..).map(|place| (listing, place));
            for loaded in loader.iter(Pass::evaluation()) {
                for (inspection, own) in loaded?.batch.into_iter().zip(&mut places) {
                    bar.inc(1);
                    self.0.extend(inspection.problems);
                    match inspection.fingerprint.map(|it| firsts.entry(it)) {
                        Some(Entry::Occupied(first)) => {
                            self.add_copy(own, *first.get(), "has the same pixels as")
                        }
                        Some(Entry::Vacant(first)) => {
                            first.insert(own);
                            distinct.extend(inspection.thumbnail.map(|it| (own, it)));
                        }
                        None => {}
                    }
                }
            }
        }
        let originals = likeness::originals(&Vec::from_iter(distinct.iter().map(|it| &it.1)));
        for ((own, _), original) in distinct.iter().zip(originals) {
            if let Some(original) = original {
                self.add_copy(
                    *own,
                    distinct[original].0,
                    "looks like a resized or recompressed copy of",
                );
            }
        }
        Ok(())
    }

    /// Each of the two images is a listing and a place in it.
    fn add_copy(&mut self, own: (&Listing, usize), first: (&Listing, usize), relation: &str) {
        let [path, original] =
            [own, first].map(|(listing, at)| listing.store.path(listing.items[at]));
        let [label, first_label] = [own, first].map(|(listing, at)| &listing.labels[at]);
        let text = format!("{relation} {}", path_text(&original));
        let mut add = |kind, text: &str| {
            self.0.push(Problem {
                copy_of: Some(original.clone()),
                ..Problem::new(kind, path.clone(), format!("{} {text}", path_text(&path)))
            });
        };
        if label != first_label {
            let text = format!("is {label:?} and not {first_label:?}, but {text}");
            add(ProblemKind::LabelConflict, &text);
        }
        if first.0.split == Split::Train && own.0.split != Split::Train {
            add(ProblemKind::Leak, &text);
        } else if label == first_label {
            add(ProblemKind::Duplicate, &text);
        }
    }
}

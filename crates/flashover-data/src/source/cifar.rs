//! CIFAR-10 and CIFAR-100, in the Python and the binary edition.
//!
//! An archive is read into memory and never unpacked, so its paths lead nowhere.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use super::gzip::gunzipped;
use super::pickle::{Id, Pickle};
use super::{ImageData, Kind, Part};
use crate::images::{Packed, Store};
use crate::{Error, Images, Result};

pub(super) const ARCHIVES: [&str; 4] = [
    "cifar-10-python.tar.gz",
    "cifar-10-binary.tar.gz",
    "cifar-100-python.tar.gz",
    "cifar-100-binary.tar.gz",
];

const SIDE: usize = 32;
const IMAGE_BYTES: usize = 3 * SIDE * SIDE;
/// Of a file, and of all that an archive holds. Either edition has about 180 MB.
const MAX_BYTES: u64 = 512 << 20;
/// Of the file of class names. CIFAR-100's has under 2 kB.
const MAX_NAMES_BYTES: usize = 16 << 10;

struct Edition {
    names: &'static str,
    train: &'static [&'static str],
    test: &'static str,
    encoding: Encoding,
}

enum Encoding {
    Pickle {
        names: &'static str,
        labels: &'static str,
    },
    /// Each image follows this many label bytes, of which the last counts.
    Binary { label_bytes: usize },
}

const EDITIONS: [Edition; 4] = [
    Edition {
        names: "batches.meta",
        train: &[
            "data_batch_1",
            "data_batch_2",
            "data_batch_3",
            "data_batch_4",
            "data_batch_5",
        ],
        test: "test_batch",
        encoding: Encoding::Pickle {
            names: "label_names",
            labels: "labels",
        },
    },
    Edition {
        names: "batches.meta.txt",
        train: &[
            "data_batch_1.bin",
            "data_batch_2.bin",
            "data_batch_3.bin",
            "data_batch_4.bin",
            "data_batch_5.bin",
        ],
        test: "test_batch.bin",
        encoding: Encoding::Binary { label_bytes: 1 },
    },
    Edition {
        names: "meta",
        train: &["train"],
        test: "test",
        encoding: Encoding::Pickle {
            names: "fine_label_names",
            labels: "fine_labels",
        },
    },
    Edition {
        names: "fine_label_names.txt",
        train: &["train.bin"],
        test: "test.bin",
        encoding: Encoding::Binary { label_bytes: 2 },
    },
];

fn edition(has: impl Fn(&str) -> bool) -> Option<&'static Edition> {
    EDITIONS
        .iter()
        .find(|edition| has(edition.train[0]) && (has(edition.test) || has(edition.names)))
}

pub(super) fn is_in(folder: &Path) -> bool {
    edition(|name| folder.join(name).is_file()).is_some()
}

pub(super) fn open_folder(folder: &Path) -> Result<ImageData> {
    let edition = edition(|name| folder.join(name).is_file()).ok_or_else(|| not_cifar(folder))?;
    edition.read(folder, &mut |name| {
        let path = folder.join(name);
        match path.metadata()?.len() {
            ..MAX_BYTES => fs::read(path),
            _ => Err(too_large()),
        }
    })
}

pub(super) fn open_archive(path: &Path) -> Result<ImageData> {
    let mut files = read_archive(path).map_err(|cause| match cause.kind() {
        // How `tar` reports a damaged archive.
        ErrorKind::Other => Error::bad_input(cause).in_file(path),
        _ => Error::reading(path, cause),
    })?;
    let edition = edition(|name| files.contains_key(name)).ok_or_else(|| not_cifar(path))?;
    edition.read(path, &mut |name| {
        files.remove(name).ok_or(ErrorKind::NotFound.into())
    })
}

fn not_cifar(path: &Path) -> Error {
    Error::bad_input(format!(
        "{} holds neither CIFAR-10 nor CIFAR-100",
        path.display()
    ))
    .help("unpack any other archive, and name its folder")
}

/// The members that some edition has a use for, by their file names.
fn read_archive(path: &Path) -> io::Result<HashMap<&'static str, Vec<u8>>> {
    let content = gunzipped(BufReader::new(File::open(path)?))?;
    let mut archive = tar::Archive::new(content.take(MAX_BYTES));
    let mut files = HashMap::new();
    for entry in archive.entries()? {
        let mut entry = entry?;
        if entry.raw_file_position().saturating_add(entry.size()) >= MAX_BYTES {
            return Err(too_large());
        }
        let member = entry.path()?.file_name().unwrap_or_default().to_owned();
        let mut known = EDITIONS
            .iter()
            .flat_map(|e| e.train.iter().chain([&e.names, &e.test]));
        if let Some(&name) = known.find(|&&name| member == name)
            && entry.header().entry_type().is_file()
        {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            files.insert(name, bytes);
        }
    }
    // gzip checks its sum at the very end.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(files)
}

fn too_large() -> io::Error {
    invalid(format!(
        "it holds {} MiB or more, so it is not CIFAR",
        MAX_BYTES >> 20
    ))
}

fn invalid(cause: impl Into<crate::BoxError>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

type ReadFile<'a> = dyn FnMut(&str) -> io::Result<Vec<u8>> + 'a;

impl Edition {
    fn read(&self, origin: &Path, read_file: &mut ReadFile<'_>) -> Result<ImageData> {
        let names = read_file(self.names).and_then(|file| self.encoding.names(&file));
        let classes: Arc<[String]> = names
            .map_err(|cause| Error::reading(&origin.join(self.names), cause))?
            .into();
        let mut split = |name: &str, files: &[&str]| {
            let (mut bytes, mut labels) = (Vec::new(), Vec::new());
            for file in files {
                let batch =
                    read_file(file).and_then(|file| self.encoding.batch(&file, classes.len()));
                let batch = batch.map_err(|cause| Error::reading(&origin.join(file), cause))?;
                bytes.extend(batch.0);
                labels.extend(batch.1);
            }
            let packed = Packed {
                origin: origin.join(name),
                size: [SIDE; 2],
                channels: 3,
                bytes,
            };
            let images = Images::new(Store::Packed(packed), labels, Arc::clone(&classes));
            Ok::<_, Error>(Some(Part::Listed(images)))
        };
        let parts = [
            split("train", self.train)?,
            None,
            split("test", &[self.test])?,
        ];
        Ok(ImageData {
            kind: Kind::Cifar,
            ..ImageData::new(origin, classes, parts)
        })
    }
}

impl Encoding {
    fn names(&self, file: &[u8]) -> io::Result<Vec<String>> {
        if file.len() > MAX_NAMES_BYTES {
            return Err(invalid("it is too large to be CIFAR's class names"));
        }
        let Self::Pickle { names, .. } = self else {
            let text = String::from_utf8_lossy(file);
            let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
            return Ok(lines
                .filter(|line| !line.is_empty())
                .map(String::from)
                .collect());
        };
        let pickle = Pickle::parse(file).map_err(invalid)?;
        list(&pickle, names, |name| {
            String::from_utf8(pickle.bytes(name)?.into()).ok()
        })
    }

    /// The pixels and the labels.
    fn batch(&self, file: &[u8], classes: usize) -> io::Result<(Vec<u8>, Vec<usize>)> {
        let (pixels, labels) = match *self {
            Self::Pickle { labels, .. } => {
                let pickle = Pickle::parse(file).map_err(invalid)?;
                let labels = list(&pickle, labels, |label| {
                    pickle.integer(label)?.try_into().ok()
                })?;
                let pixels = pickle.array(entry(&pickle, "data")?);
                let misshapen = || invalid("its entry \"data\" is not a row-major array");
                (pixels.ok_or_else(misshapen)?.into_owned(), labels)
            }
            Self::Binary { label_bytes } => {
                let records = file.chunks_exact(label_bytes + IMAGE_BYTES);
                if !records.remainder().is_empty() {
                    return Err(invalid("it ends in the middle of an image"));
                }
                let labels = records.clone().map(|record| record[label_bytes - 1].into());
                let images: Vec<_> = records.map(|record| &record[label_bytes..]).collect();
                (images.concat(), labels.collect())
            }
        };
        if labels.is_empty() || pixels.len() != labels.len() * IMAGE_BYTES {
            let (labels, bytes) = (labels.len(), pixels.len());
            return Err(invalid(format!(
                "it has {labels} labels and {bytes} bytes of pixels"
            )));
        }
        match labels.iter().find(|&&label| label >= classes) {
            Some(label) => Err(invalid(format!(
                "it has the label {label}, but only {classes} classes"
            ))),
            None => Ok((pixels, labels)),
        }
    }
}

fn entry(pickle: &Pickle<'_>, key: &str) -> io::Result<Id> {
    let missing = || invalid(format!("it has no entry {key:?}"));
    pickle.entry(key).ok_or_else(missing)
}

fn list<T>(pickle: &Pickle<'_>, key: &str, item: impl Fn(Id) -> Option<T>) -> io::Result<Vec<T>> {
    let items = pickle.items(entry(pickle, key)?);
    let items = items.and_then(|items| items.iter().copied().map(item).collect());
    items.ok_or_else(|| {
        invalid(format!(
            "its entry {key:?} is not the list that CIFAR has there"
        ))
    })
}

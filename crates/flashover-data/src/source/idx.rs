//! IDX files, as MNIST and Fashion-MNIST come in.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::gzip::gunzipped;
use super::{ImageData, Part};
use crate::images::{Packed, Store};
use crate::{Error, Images, Result};

const FASHION_CLASSES: [&str; 10] = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
];

/// IDX files hold no names, and Fashion-MNIST's are named like MNIST's. These are its first labels.
const FASHION_LABELS: [[u8; 12]; 2] = [
    [9, 0, 0, 3, 0, 2, 7, 2, 5, 5, 0, 9],
    [9, 2, 1, 1, 6, 1, 4, 6, 5, 7, 4, 5],
];

const TRAIN: &str = "train";
const TEST: &str = "t10k";
const IMAGES: [&str; 2] = ["images", "idx3"];
const LABELS: [&str; 2] = ["labels", "idx1"];

fn find(folder: &Path, split: &str, [content, kind]: [&str; 2]) -> Option<PathBuf> {
    let spellings = [("-", ""), ("-", ".gz"), (".", ""), (".", ".gz")];
    let names = spellings.map(|(dash, gz)| format!("{split}-{content}{dash}{kind}-ubyte{gz}"));
    names
        .iter()
        .map(|name| folder.join(name))
        .find(|path| path.is_file())
}

pub(super) fn is_in(folder: &Path) -> bool {
    [TRAIN, TEST]
        .iter()
        .any(|split| find(folder, split, IMAGES).is_some())
}

pub(super) fn open_folder(folder: &Path) -> Result<ImageData> {
    let open = |path: &Path| {
        let file = File::open(path).map_err(|cause| Error::reading(path, cause))?;
        Ok::<_, Error>(BufReader::new(file))
    };
    let read = |split| {
        let Some(images) = find(folder, split, IMAGES) else {
            return Ok(None);
        };
        let labels = find(folder, split, LABELS).ok_or_else(|| {
            let images = images.display();
            Error::bad_input(format!(
                "{images} has no {split}-labels-idx1-ubyte beside it"
            ))
        })?;
        read_split((&images, open(&images)?), (&labels, open(&labels)?)).map(Some)
    };
    Ok(assemble(folder, [read(TRAIN)?, read(TEST)?]))
}

/// A subset of Fashion-MNIST, by Zalando Research. `assets/README.md` has its licence.
pub(super) fn demo() -> Result<ImageData> {
    macro_rules! asset {
        ($name:literal) => {
            (
                Path::new(concat!("demo/", $name)),
                &include_bytes!(concat!("../../assets/", $name))[..],
            )
        };
    }
    let train = read_split(
        asset!("train-images-idx3-ubyte.gz"),
        asset!("train-labels-idx1-ubyte.gz"),
    )?;
    let test = read_split(
        asset!("t10k-images-idx3-ubyte.gz"),
        asset!("t10k-labels-idx1-ubyte.gz"),
    )?;
    Ok(assemble(Path::new(super::DEMO), [Some(train), Some(test)]))
}

fn assemble(origin: &Path, splits: [Option<(Packed, Vec<u8>)>; 2]) -> ImageData {
    let labels = || splits.iter().flatten().map(|(_, labels)| labels);
    let last = labels().flatten().copied().max().unwrap_or(0);
    let is_fashion =
        |labels: &Vec<u8>| FASHION_LABELS.iter().any(|start| labels.starts_with(start));
    let classes: Arc<[String]> = if last == 9 && labels().any(is_fashion) {
        FASHION_CLASSES.map(String::from).into()
    } else {
        (0..=last).map(|label| label.to_string()).collect()
    };
    let [train, test] = splits.map(|split| {
        let (packed, labels) = split?;
        let labels = labels.into_iter().map(usize::from);
        Some(Part::Listed(Images::new(
            Store::Packed(packed),
            labels,
            Arc::clone(&classes),
        )))
    });
    ImageData::new(origin, classes, [train, None, test])
}

fn read_split(
    (images_path, images): (&Path, impl BufRead),
    (labels_path, labels): (&Path, impl BufRead),
) -> Result<(Packed, Vec<u8>)> {
    let ([count, height, width], bytes) =
        read_array(images).map_err(|cause| Error::reading(images_path, cause))?;
    let ([labelled], labels) =
        read_array(labels).map_err(|cause| Error::reading(labels_path, cause))?;
    if labelled != count {
        let (images, labels) = (images_path.display(), labels_path.display());
        let cause = format!("{images} has {count} images, but {labels} has {labelled} labels");
        return Err(Error::bad_input(cause));
    }
    let packed = Packed {
        origin: images_path.into(),
        size: [width, height],
        channels: 1,
        bytes,
    };
    Ok((packed, labels))
}

fn read_array<const RANK: usize>(file: impl BufRead) -> io::Result<([usize; RANK], Vec<u8>)> {
    let invalid = |cause: String| io::Error::new(ErrorKind::InvalidData, cause);
    let mut file = gunzipped(file)?;
    let (mut magic, mut sides) = ([0; 4], [[0; 4]; RANK]);
    file.read_exact(&mut magic)?;
    if magic != [0, 0, 8, RANK as u8] {
        return Err(invalid(format!(
            "it is not an IDX file of bytes in {RANK} dimensions"
        )));
    }
    file.read_exact(sides.as_flattened_mut())?;
    let shape = sides.map(|side| u32::from_be_bytes(side) as usize);
    let len = shape.into_iter().fold(1, usize::saturating_mul);
    let mut bytes = Vec::new();
    // Asking for one byte more reaches the end, where gzip checks its sum.
    file.take((len as u64).saturating_add(1))
        .read_to_end(&mut bytes)?;
    match bytes.len() {
        _ if len == 0 => Err(invalid("it holds nothing".into())),
        found if found < len => Err(invalid(format!(
            "it is cut short, at {found} of {len} bytes"
        ))),
        found if found > len => Err(invalid(format!("it holds more than its shape {shape:?}"))),
        _ => Ok((shape, bytes)),
    }
}

//! Files to test on. `scripts/golden/images.py` makes the golden ones.

use std::fmt::Debug;
use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use flashover_data::rand::SeedableRng;
use flashover_data::{
    Image, ImageData, ImageLoaderBuilder, Images, Pass, PixelBatch, Result, SampleRng, Split,
    Transform,
};
use image::{ImageFormat, Rgb, RgbImage};
use proptest::prelude::ProptestConfig;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

pub fn golden_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/golden")
        .join(name)
}

pub fn golden(name: &str) -> Vec<u8> {
    fs::read(golden_path(name)).unwrap()
}

pub fn expected(key: &str) -> Value {
    serde_json::from_slice::<Value>(&golden("expected.json")).unwrap()[key].take()
}

pub fn digest(image: &Image) -> String {
    format!("{:x}", Sha256::digest(image.pixels()))[..12].into()
}

pub fn rng(seed: u64) -> SampleRng {
    SampleRng::seed_from_u64(seed)
}

pub fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

pub fn paint(width: usize, height: usize, colour: impl Fn(usize, usize) -> [u8; 3]) -> Image {
    let pixels = (0..width * height).flat_map(|n| colour(n % width, n / width));
    Image::new(width, height, pixels.collect()).unwrap()
}

pub fn pixel(image: &Image, x: usize, y: usize) -> [u8; 3] {
    image.pixels().as_chunks().0[y * image.width() + x]
}

/// Smooth, and different everywhere.
pub fn waves(width: usize, height: usize) -> Image {
    let wave = |phase: usize| (128.0 + 100.0 * (phase as f32 / 50.0).sin()) as u8;
    paint(width, height, |x, y| [wave(x), wave(y), wave(x + y)])
}

pub fn encode(image: &Image, format: ImageFormat) -> Vec<u8> {
    let colour = |x, y| Rgb(pixel(image, x as usize, y as usize));
    let mut file = Cursor::new(Vec::new());
    let image = RgbImage::from_fn(image.width() as u32, image.height() as u32, colour);
    image.write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// A PNG of one grey level.
pub fn grey(level: u8) -> Vec<u8> {
    encode(&paint(4, 4, |_, _| [level; 3]), ImageFormat::Png)
}

/// A temporary folder.
pub struct Tree(TempDir);

impl Tree {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Image `n` has the grey level `n`. A path that ends in a slash is an empty folder.
    pub fn of(paths: &[&str]) -> Self {
        let tree = Self::new();
        for (level, path) in paths.iter().enumerate() {
            if path.ends_with('/') {
                fs::create_dir_all(tree.path(path)).unwrap();
            } else {
                tree.write(path, grey(level as u8));
            }
        }
        tree
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
        self
    }

    pub fn open(&self) -> ImageData {
        ImageData::open(self.root()).unwrap()
    }

    pub fn train(&self) -> Images {
        self.open().split(Split::Train).unwrap()
    }

    pub fn relative(&self, path: &Path) -> String {
        path.strip_prefix(self.root())
            .unwrap()
            .to_str()
            .unwrap()
            .replace('\\', "/")
    }

    pub fn names(&self, images: &Images) -> Vec<String> {
        images.paths().map(|path| self.relative(&path)).collect()
    }
}

pub fn unchanged(image: Image, _: &mut SampleRng) -> Result<Image> {
    Ok(image)
}

pub fn batches(loader: ImageLoaderBuilder, pass: Pass) -> Result<Vec<PixelBatch>> {
    loader
        .build()?
        .iter(pass)
        .map(|loaded| Ok(loaded?.batch))
        .collect()
}

pub fn unstack(batch: &PixelBatch) -> Vec<Image> {
    let [_, height, width, _] = batch.shape();
    let images = batch.pixels().chunks(height * width * 3);
    images
        .map(|pixels| Image::new(width, height, pixels.into()).unwrap())
        .collect()
}

/// What a loader makes of `file`, whose name says JPEG whatever it holds.
pub fn load(file: &[u8], transform: impl Transform) -> Result<Image> {
    let tree = Tree::new();
    let loader = tree
        .write("class/image.JPEG", file)
        .train()
        .evaluation_loader(transform);
    Ok(unstack(&batches(loader.workers(0), Pass::evaluation())?[0]).remove(0))
}

pub fn decode(file: &[u8]) -> Result<Image> {
    load(file, unchanged)
}

pub fn mean_difference(a: &Image, b: &Image) -> f64 {
    assert_eq!((a.width(), a.height()), (b.width(), b.height()));
    let differences = a
        .pixels()
        .iter()
        .zip(b.pixels())
        .map(|(a, b)| f64::from(a.abs_diff(*b)));
    differences.sum::<f64>() / a.pixels().len() as f64
}

#[track_caller]
pub fn assert_bad_input<T: Debug>(result: Result<T>, parts: &[&str]) {
    let error = result.unwrap_err();
    assert!(error.is_bad_input(), "{error}");
    let message = error.to_string().replace('\\', "/");
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

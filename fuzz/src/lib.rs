//! What the fuzz targets share. The parsers read files, so each input is written to one.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs, process};

use flashover_data::{ImageData, Split};

/// An empty folder, the same for each input of this process.
pub fn scratch() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| env::temp_dir().join(format!("flashover-fuzz-{}", process::id())));
    let _ = fs::remove_dir_all(&*FOLDER);
    fs::create_dir_all(&*FOLDER).unwrap();
    &FOLDER
}

/// A data set is either refused as bad input, or every image of it can be read.
pub fn read_data_set(path: &Path) {
    match ImageData::open(path) {
        Ok(data) => {
            let images = data.split(Split::Train).unwrap();
            assert!(images.labels().all(|label| label < data.classes().len()));
            data.native_size().unwrap();
            flashover_data::check(&data, 0).unwrap();
        }
        Err(error) => assert!(error.is_bad_input(), "{error}"),
    }
}

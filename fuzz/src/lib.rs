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

/// Writes the parts of `input`, between its zero bytes, to the files `names` in `folder`. An empty
/// part gives no file.
pub fn write_parts(folder: &Path, names: &[&str], input: &[u8]) {
    let parts = names.iter().zip(input.split(|&byte| byte == 0));
    for (name, content) in parts.filter(|(_, content)| !content.is_empty()) {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

/// A mutator for text. One time in three it swaps a number for one at a limit, which changes to
/// single bytes hardly ever spell.
pub fn mutate_text(data: &mut [u8], len: usize, most: usize, seed: u32) -> usize {
    const LIMITS: [&str; 13] = [
        "0",
        "1",
        "2",
        "-1",
        "0.5",
        "2048",
        "4294967296",
        "9223372036854775807",
        "18446744073709551615",
        "1e-300",
        "1e308",
        "-1e308",
        "null",
    ];
    let (seed, text) = (seed as usize, &data[..len]);
    let is_first_digit =
        |&at: &usize| text[at].is_ascii_digit() && !text[..at].last().is_some_and(is_of_number);
    let starts = Vec::from_iter((0..len).filter(is_first_digit));
    if seed.is_multiple_of(3) && !starts.is_empty() {
        let start = starts[seed / 3 / LIMITS.len() % starts.len()];
        let digits = text[start..].iter().take_while(|it| is_of_number(it));
        let limit = LIMITS[seed / 3 % LIMITS.len()].as_bytes();
        let new = [&text[..start], limit, &text[start + digits.count()..]].concat();
        if new.len() <= most {
            data[..new.len()].copy_from_slice(&new);
            return new.len();
        }
    }
    libfuzzer_sys::fuzzer_mutate(data, len, most)
}

fn is_of_number(byte: &u8) -> bool {
    byte.is_ascii_digit() || *byte == b'.'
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

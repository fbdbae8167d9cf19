//! A pair of IDX files. The first byte is the length of the labels' file, which comes next.
#![no_main]

use std::fs;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&len, files)) = input.split_first() else {
        return;
    };
    let (labels, images) = files.split_at(files.len().min(len.into()));
    let folder = flashover_fuzz::scratch();
    fs::write(folder.join("train-labels-idx1-ubyte"), labels).unwrap();
    fs::write(folder.join("train-images-idx3-ubyte"), images).unwrap();
    flashover_fuzz::read_data_set(folder);
});

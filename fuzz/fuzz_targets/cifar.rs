//! Each input stands for each file of CIFAR-100 in turn, in both editions, and for an archive.
#![no_main]

use std::fs;

const META: &[u8] = include_bytes!("../../crates/flashover-data/tests/golden/cifar/meta");
const BATCH: &[u8] = include_bytes!("../../crates/flashover-data/tests/golden/cifar/python2");

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let read = |names: [&str; 3], files: [&[u8]; 3]| {
        let folder = flashover_fuzz::scratch();
        for (name, file) in names.into_iter().zip(files) {
            fs::write(folder.join(name), file).unwrap();
        }
        flashover_fuzz::read_data_set(folder);
    };
    read(["meta", "train", "test"], [input, BATCH, b""]);
    read(["meta", "train", "test"], [META, input, input]);
    read(
        ["fine_label_names.txt", "train.bin", "test.bin"],
        [input; 3],
    );

    let archive = flashover_fuzz::scratch().join("cifar.tar");
    fs::write(&archive, input).unwrap();
    flashover_fuzz::read_data_set(&archive);
});

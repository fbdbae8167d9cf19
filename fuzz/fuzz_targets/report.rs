//! The files of a run folder, parted by zero bytes. Whatever they hold, there is a page.
#![no_main]
#![allow(unused)]

// The report is private to its crate, and so is some of what it needs from the classifier.
#[path = "../../crates/flashover/src/classifier/mod.rs"]
mod classifier;
#[path = "../../crates/flashover/src/app/report/mod.rs"]
mod report;

use flashover::{callbacks, cli, data, models, nn, profile, train};

const FILES: [&str; 6] = [
    "metrics.csv",
    "config.yaml",
    "mistakes.json",
    "timing.json",
    "folds.json",
    "fold_0/metrics.csv",
];

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, most: usize, seed: u32| {
    flashover_fuzz::mutate_text(data, len, most, seed)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let folder = flashover_fuzz::scratch();
    flashover_fuzz::write_parts(folder, &FILES, input);
    if report::is_run(folder) {
        report::write(&[folder.into()], &report::page_of(folder)).unwrap();
    }
});

//! The files of a run folder, parted by zero bytes. Whatever they hold, there is a page.
#![no_main]

#[path = "../../crates/flashover/src/app/report/mod.rs"]
#[allow(unused)]
mod report;

// That module looks for these in its own crate.
use flashover::{cli, data, nn, profile, train};

const FILES: [&str; 4] = ["metrics.csv", "config.yaml", "mistakes.json", "timing.json"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let folder = flashover_fuzz::scratch();
    for (name, content) in FILES.into_iter().zip(input.split(|&byte| byte == 0)) {
        std::fs::write(folder.join(name), content).unwrap();
    }
    report::write(&[folder.into()], &report::page_of(folder)).unwrap();
});

//! A table beside three images. The first byte chooses its format, and whether it may hold tags.
#![no_main]

use std::fs;

use flashover_data::{ImageData, OnBadRow, OpenOptions, Tags};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, text)) = input.split_first() else {
        return;
    };
    let folder = flashover_fuzz::scratch();
    for name in ["1", "2", "a"] {
        fs::write(
            folder.join(format!("{name}.pgm")),
            format!("P5 1 1 255\n{name}"),
        )
        .unwrap();
    }
    let table = folder.join(["train.csv", "train.jsonl"][usize::from(choice % 2)]);
    // A cell could lead to any file of the machine.
    fs::write(
        &table,
        Vec::from_iter(text.iter().copied().filter(|it| !b"/\\".contains(it))),
    )
    .unwrap();
    let mut options = OpenOptions::default();
    options.tags = [Tags::Refuse, Tags::Never, Tags::Always][usize::from(choice % 3)];
    options.on_bad_row = OnBadRow::Report;
    match ImageData::open_with(table, &options) {
        Ok(data) => drop(flashover_data::check(&data, 0).unwrap()),
        Err(error) => assert!(error.is_bad_input(), "{error}"),
    }
});

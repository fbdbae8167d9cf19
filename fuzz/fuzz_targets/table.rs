//! A table beside some images, and after zero bytes a validation table and a sample submission.
//! The first byte chooses the format and the options.
#![no_main]

use std::fs;

use flashover_data::{ImageData, OnBadRow, OpenOptions, Submission, Tags};

const IMAGES: [&str; 5] = ["1", "2", "a", "train/3", "test/3"];

/// `text` without the separators that could lead a path out of its folder.
fn confined(text: &[u8]) -> Vec<u8> {
    let follows_letter = |at: usize| text[..at].last().is_some_and(u8::is_ascii_alphabetic);
    let kept = (0..text.len()).filter(|&at| !b"/\\".contains(&text[at]) || follows_letter(at));
    // In JSON, a backslash could spell any other character.
    let slash = |at: usize| if text[at] == b'\\' { b'/' } else { text[at] };
    kept.map(slash).collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, text)) = input.split_first() else {
        return;
    };
    let (choice, folder) = (usize::from(choice), flashover_fuzz::scratch());
    for (name, grey) in IMAGES.into_iter().zip(0..) {
        let path = folder.join(format!("{name}.pgm"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("P5 1 1 255\n{grey}")).unwrap();
    }
    let table = ["train.csv", "train.jsonl", "labels.tsv", "a.csv"][choice % 4];
    let names = [table, "val.csv", "sample_submission.csv"];
    flashover_fuzz::write_parts(folder, &names, &confined(text));

    let mut options = OpenOptions::default();
    options.tags = [Tags::Refuse, Tags::Never, Tags::Detect, Tags::Always][choice / 4 % 4];
    options.on_bad_row = [OnBadRow::Report, OnBadRow::SkipMissingFiles][choice / 16 % 2];
    options.classes = vec!["a".into(), "b".into()];
    options.classes.truncate([0, 2][choice / 32 % 2]);
    options.image_column = (choice / 64 == 2).then(|| "1".into());
    options.label_columns = Vec::from_iter((choice / 64 == 3).then(|| "2,3".into()));
    match ImageData::open_with(folder.join([table, ""][choice / 64 % 2]), &options) {
        Ok(data) => {
            drop(flashover_data::check(&data, 0).unwrap());
            options.classes = data.classes().into();
            options.usual = data.columns().cloned();
        }
        Err(error) => assert!(error.is_bad_input(), "{error}"),
    }

    let classes = options.classes.len();
    // A model has at least one class.
    if classes == 0 {
        return;
    }
    match Submission::read(
        &folder.join(names[2]),
        &options,
        options.tags == Tags::Always,
    ) {
        Ok(submission) => {
            let prediction = Some((vec![0, classes - 1], vec![0.5; classes]));
            let predictions = vec![prediction; submission.images.len()];
            submission.fill(&predictions).unwrap();
        }
        Err(error) => assert!(error.is_bad_input(), "{error}"),
    }
});

use std::fs;

use proptest::prelude::*;

use super::*;
use crate::cli::yaml;

fn parse_with(files: &[&[u8]], line: &str) -> Result<Settings, UsageError> {
    let folder = tempfile::tempdir().unwrap();
    let flags = files.iter().enumerate().map(|(index, bytes)| {
        let path = folder.path().join(format!("{index}.yaml"));
        fs::write(&path, bytes).unwrap();
        format!("--config={}", path.display())
    });
    let flags: Vec<String> = flags.collect();
    let mut arguments = words(line);
    arguments.extend(flags.iter().map(String::as_str));
    parse(&arguments)
}

fn read(file: impl AsRef<[u8]>) -> Fit {
    parse_with(&[file.as_ref()], "").unwrap().get().unwrap()
}

#[track_caller]
fn assert_refused(file: &str, parts: &[&str]) {
    assert_says(parse_with(&[file.as_bytes()], "").unwrap_err(), parts);
}

#[test]
fn keys_may_be_flat_dotted_or_nested() {
    let expected = fit("fit photos --epochs 2 -b 4 --arch a --lr 0.001 --no-shuffle");
    for file in [
        "data: photos\nepochs: 2\nbatch-size: 4\nmodel: a\nlr: 1e-3\nshuffle: false",
        "path: photos\ntrainer.max_epochs: 2\ndata.batch_size: '4'\nmodel.name: a\n\
         lr: .001\nno_shuffle: yes",
        "trainer:\n  max_epochs: 2\nmodel:\n  name: a\noptimizer:\n  init_args: {lr: 0.001}\n\
         data:\n  path: photos\n  batch_size: 4\n  shuffle: False",
    ] {
        assert_eq!(read(file), expected, "{file}");
    }
}

#[test]
fn later_files_win_and_the_command_line_wins_over_all() {
    let files: [&[u8]; 2] = [b"epochs: 1\nlr: 1\nbatch_size: 1", b"epochs: 2\nlr: 2"];
    let merged: Fit = parse_with(&files, "--lr 3").unwrap().get().unwrap();
    assert_eq!(merged, fit("-b 1 --epochs 2 --lr 3"));
}

#[test]
fn null_takes_back_an_earlier_value() {
    let files: [&[u8]; 2] = [b"epochs: 1\nlr: 1", b"epochs: null"];
    let merged: Fit = parse_with(&files, "--lr=null").unwrap().get().unwrap();
    assert_eq!(merged, fit(""));
}

#[test]
fn one_file_serves_every_command() {
    let settings = parse_with(&[b"batch_size: 4\nepochs: 2\niterations: 3"], "bench train");
    let expected = serde_json::json!({ "batch_size": 4, "iterations": 3 });
    assert_eq!(settings.unwrap().to_json(), expected);
}

#[test]
fn a_file_can_ask_for_json() {
    let wants_json = |line| parse_with(&[b"json: true"], line).unwrap().wants_json();
    assert!(wants_json("") && !wants_json("--no-json"));
}

#[test]
fn a_file_without_keys_changes_nothing() {
    for file in ["", "# nothing yet\n", "---\n", "trainer:\n"] {
        assert_eq!(read(file), fit(""), "{file:?}");
    }
}

#[test]
fn text_that_looks_like_a_number_stays_as_written() {
    for name in ["1.10", "007", "no"] {
        assert_eq!(read(format!("path: {name}")).path, Some(name.into()));
        assert_eq!(read(format!("data: '{name}'")).path, Some(name.into()));
        assert_eq!(read(format!("freeze: [{name}]")).freeze, [name]);
    }
    assert_refused("data: 1.10", &["data", "quotes"]);
    assert_refused("freeze: 1.10", &["freeze", "quotes"]);
}

#[test]
fn a_file_from_a_windows_editor_reads_like_a_clean_one() {
    let clean = "# été\npath: C:\\new\\été\ntrainer:\n  max_epochs: 2\nmilestones:\n  - 1\n";
    let saved = format!("\u{feff}{}", clean.replace('\n', " \r\n"));
    let little: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
    assert_eq!(
        read(clean),
        fit("fit C:\\new\\été --epochs 2 --milestones 1")
    );
    for bytes in [saved.into_bytes(), little, big] {
        assert_eq!(read(bytes), read(clean));
    }
}

#[test]
fn a_fault_is_named_with_its_file_and_line() {
    assert_refused("lr: 1\nepocs: 2", &["0.yaml, line 2", "epocs", "epochs?"]);
    assert_refused("trainer:\n  max_epoch: 2", &["line 2", "max_epochs?"]);
    assert_refused("traner:\n  max_epochs: 2", &["trainer.max_epochs?"]);
    assert_refused("\nlr: 0,1", &["line 2: lr cannot be \"0,1\""]);
    assert_refused("lr: [1, 2]", &["0.yaml", "line 1"]);
    assert_refused(
        "epochs: 1\nmax_epochs: 2",
        &["line 2", "contradicts epochs"],
    );
    assert_refused("epochs: 1\nepochs: 2", &["0.yaml", "line 2"]);
    assert_refused("epochs = 1", &["0.yaml", "key: value"]);
    assert_refused(r#"path: "C:\new""#, &["line 1: path", "single quotes"]);
    let ansi = parse_with(&[b"path: caf\xe9\n"], "").unwrap_err();
    assert_says(ansi, &["0.yaml", "UTF-8 codepoint"]);
    assert_refused("format_version: 2", &["later version"]);
    assert_says(parse(&["-c", "absent.yaml"]).unwrap_err(), &["absent.yaml"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_written_config_reads_back_the_same(
        text in prop_oneof!["[ -~é日\t\n]{1,12}", "null|~|no|0x1F|1e3|010|- a|a: b|#a"],
        lr in proptest::num::f64::POSITIVE,
        milestones in proptest::collection::vec(any::<usize>(), 0..3),
        shuffle: bool,
    ) {
        let mut settings = parse(&[]).unwrap();
        let values = serde_json::json!({
            "arch": text, "freeze": [text], "lr": lr, "milestones": milestones, "shuffle": shuffle,
        });
        settings.fall_back_on(&values).unwrap();
        prop_assert_eq!(read(yaml::write(settings.to_json())), settings.get().unwrap());
    }
}

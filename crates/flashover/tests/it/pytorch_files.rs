//! One smallnet as PyTorch and Lightning save it, from `scripts/golden/pytorch_files.py`.

use std::fs;

use flashover::classifier::{ClassOrder, Weights};
use flashover::nn::state::StateDict;
use serde_json::Value;

use crate::support::Sandbox;

const FILES: [&str; 12] = [
    "zip.pth",
    "legacy.pt",
    "whole-model.pt",
    "float16.pth",
    "bfloat16.pth",
    "float64.pth",
    "checkpoint.pth.tar",
    "lightning.ckpt",
    "cluttered.pth.tar",
    "legacy-whole-model.pt",
    "2017.pth",
    "2016.pth",
];

/// One of each layout of a file: zip, a row of pickles, and tar.
const LAYOUTS: [&str; 3] = ["zip.pth", "legacy.pt", "2016.pth"];

fn golden(name: &str) -> Vec<u8> {
    fs::read(format!("tests/golden/{name}")).unwrap()
}

#[test]
fn every_kind_of_file_gives_pytorchs_logits_whatever_its_name() {
    let sandbox = Sandbox::new();
    sandbox.write("image.png", golden("image.png"));
    let expected: Value = serde_json::from_slice(&golden("image.json")).unwrap();
    let close = |a: &Value, b: &Value| (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 1e-4;
    for file in FILES {
        sandbox.write("w.safetensors", golden(file));
        let line = sandbox.json("predict image.png -a smallnet --weights w.safetensors --logits");
        for guess in [0, 1, 2].map(|rank| &line["top"][rank]) {
            let index = guess["index"].as_u64().unwrap() as usize;
            assert!(
                close(&line["logits"][index], &expected["logits"][index]),
                "{file}: {line}"
            );
            assert!(
                close(&guess["probability"], &expected["probabilities"][index]),
                "{file}"
            );
            assert_eq!(guess["class"], index.to_string());
        }
    }
}

#[test]
fn every_kind_of_file_exports_the_same_weights() {
    let sandbox = Sandbox::new();
    let exported = FILES.map(|file| {
        sandbox.write(file, golden(file));
        sandbox.ok(&format!("export {file} -a smallnet -o out.safetensors"));
        sandbox.weights("out.safetensors")
    });
    assert!(exported.iter().all(|weights| *weights == exported[0]));
}

#[test]
fn class_folders_are_numbered_as_the_tool_that_wrote_the_weights_numbers_them() {
    let sandbox = Sandbox::new();
    for (file, first) in [
        ("cluttered.pth.tar", "grade2"),
        ("checkpoint.pth.tar", "grade10"),
    ] {
        sandbox.write(file, golden(file));
        let weights = format!("--weights {file} -a smallnet --image-size 32");
        sandbox.write("image.png", golden("image.png"));
        let top = sandbox.json(&format!("predict image.png {weights} --logits"));
        // In text order 10 comes first, and in natural order last.
        let classes = top["logits"].as_array().unwrap().len();
        let mut names = Vec::from_iter((2..=classes).map(|number| format!("grade{number}")));
        names.insert(
            if first == "grade10" { 0 } else { classes - 1 },
            "grade10".into(),
        );
        // Only the likeliest class has an image that can be read.
        let likeliest = &names[top["top"][0]["index"].as_u64().unwrap() as usize];
        for name in &names {
            sandbox.write(&format!("{first}/{name}/empty.png"), "");
        }
        sandbox.write(&format!("{first}/{likeliest}/1.png"), golden("image.png"));
        let result = sandbox.json(&format!("validate {first} {weights} --on-bad-image skip"));
        assert_eq!(
            (&result["samples"], &result["top1"]),
            (&1.into(), &100.0.into()),
            "{file}"
        );
    }
}

#[test]
fn a_checkpoint_shows_its_class_order_and_its_export_keeps_nothing_of_the_pickle() {
    let sandbox = Sandbox::new();
    let order = |file: &str| Weights::read(sandbox.path(file)).unwrap().class_order();
    for (file, expected) in [
        ("cluttered.pth.tar", Some(ClassOrder::Natural)),
        ("checkpoint.pth.tar", Some(ClassOrder::Text)),
        ("lightning.ckpt", None),
        ("zip.pth", None),
    ] {
        sandbox.write(file, golden(file));
        assert_eq!(order(file), expected, "{file}");
    }
    sandbox.ok("export cluttered.pth.tar -a smallnet -o out.safetensors");
    let export = StateDict::read(sandbox.path("out.safetensors")).unwrap();
    assert!(!export.metadata().keys().any(|key| key.contains("pytorch")));
}

#[test]
fn the_metadata_tells_of_what_is_not_read() {
    let read = |file| StateDict::read(format!("tests/golden/{file}")).unwrap();
    assert!(read("zip.pth").metadata().is_empty());
    let cluttered = read("cluttered.pth.tar");
    let json = |key: &str| cluttered.metadata()[key].parse::<Value>().unwrap();
    let unread = json("pytorch.unread");
    let names: Vec<_> = unread.as_object().unwrap().keys().collect();
    assert_eq!(names, ["graph", "spectrum"]);
    assert_eq!(json("pytorch.entries")["version"], "2");
    assert_eq!(json("pytorch.entries")["args.model"], "smallnet");
}

#[test]
fn a_zip_file_is_read_whatever_the_length_of_the_name_that_it_was_saved_under() {
    let state = StateDict::read("tests/golden/twenty-one-characters.pth").unwrap();
    assert_eq!(state.get("ones"), Some(&[1f32; 2].into()));
}

#[test]
fn nothing_in_a_pickle_is_run() {
    let sandbox = Sandbox::new();
    sandbox.write("checkpoint.pth.tar", golden("checkpoint.pth.tar"));
    sandbox.ok("validate data -a smallnet --weights checkpoint.pth.tar");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_pytorch_checkpoint_starts_a_run_but_resumes_none() {
    let sandbox = Sandbox::new();
    sandbox.write("last.ckpt", golden("lightning.ckpt"));
    sandbox.fit("--weights last.ckpt --max-steps 1 --out run");
    sandbox.refuses("fit data -a smallnet --resume last.ckpt", &["--weights"]);
}

#[test]
fn a_file_that_is_cut_short_is_bad_input() {
    let sandbox = Sandbox::new();
    for mut bytes in LAYOUTS.map(golden) {
        // A tar archive ends in padding.
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).unwrap() + 1);
        for len in (0..bytes.len()).rev().step_by(97) {
            sandbox.write("cut.pth", &bytes[..len]);
            let error = StateDict::read(sandbox.path("cut.pth")).unwrap_err();
            assert!(error.is_bad_input(), "{len} bytes: {error}");
        }
        sandbox.write("cut.pth", &bytes[..bytes.len() / 2]);
        sandbox.refuses("validate data -a smallnet --weights cut.pth", &["cut.pth"]);
    }
}

#[test]
fn a_file_with_a_changed_byte_never_panics() {
    let sandbox = Sandbox::new();
    for whole in LAYOUTS.map(golden) {
        for place in (0..whole.len()).step_by(41) {
            let mut bytes = whole.clone();
            bytes[place] ^= 1 << (place % 8);
            sandbox.write("changed.pth", bytes);
            if let Err(error) = StateDict::read(sandbox.path("changed.pth")) {
                assert!(error.is_bad_input(), "byte {place}: {error}");
            }
        }
    }
}

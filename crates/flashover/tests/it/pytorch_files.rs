//! One smallnet as PyTorch and Lightning save it, from `scripts/golden/pytorch_files.py`.

use std::fs;

use flashover::nn::state::StateDict;
use serde_json::Value;

use crate::support::Sandbox;

const FILES: [&str; 8] = [
    "zip.pth",
    "legacy.pt",
    "whole-model.pt",
    "float16.pth",
    "bfloat16.pth",
    "float64.pth",
    "checkpoint.pth.tar",
    "lightning.ckpt",
];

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
    for bytes in ["zip.pth", "legacy.pt"].map(golden) {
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
    for whole in ["zip.pth", "legacy.pt"].map(golden) {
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

//! `embed`, and `--tta`.

use std::fs;

use flashover::train::Checkpoint;
use serde_json::{Value, json};

use crate::support::Sandbox;

fn numbers(list: &Value) -> Vec<f64> {
    (list
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it.as_f64().unwrap()))
    .collect()
}

#[test]
fn each_row_is_what_the_head_takes_for_the_image_on_that_line() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 1 --out run");
    sandbox.write("data/val/green/00.png", "no image");
    let result = sandbox.json("embed data/val -b 4 --weights run -o out/f.npy --on-bad-image skip");
    assert!(
        result["images"] == 6 && result["features"] == 128,
        "{result}"
    );

    let file = fs::read(sandbox.path("out/f.npy")).unwrap();
    let (header, values) = file.split_at(128);
    let text = "v\0{'descr': '<f4', 'fortran_order': False, 'shape': (6, 128), }";
    assert_eq!(
        header.trim_ascii_end(),
        [b"\x93NUMPY\x01\0", text.as_bytes()].concat()
    );
    let values = Vec::from_iter(
        values
            .as_chunks()
            .0
            .iter()
            .map(|&it| f32::from_le_bytes(it)),
    );
    let weights = Checkpoint::read(sandbox.path("run"))
        .unwrap()
        .into_weights();
    let [weight, bias] =
        ["fc.weight", "fc.bias"].map(|it| Vec::from_iter(weights.get(it).unwrap().iter::<f32>()));
    let paths = sandbox.read("out/f.paths.jsonl");
    assert_eq!([paths.lines().count(), values.len()], [6, 6 * 128]);
    for (line, row) in paths.lines().zip(values.chunks(128)) {
        let path: String = serde_json::from_str(line).unwrap();
        let logits =
            numbers(&sandbox.json(&format!("predict {path} --weights run --logits"))["logits"]);
        for ((logit, weight), bias) in logits.iter().zip(weight.chunks(128)).zip(&bias) {
            let expected = bias + row.iter().zip(weight).map(|(a, b)| a * b).sum::<f32>();
            assert!((logit - f64::from(expected)).abs() < 1e-4, "{path}");
        }
    }
}

#[test]
fn it_needs_no_head_and_a_failure_replaces_nothing() {
    let sandbox = Sandbox::new();
    sandbox.fit("--max-steps 1 --out run");
    let mut state = Checkpoint::read(sandbox.path("run"))
        .unwrap()
        .into_weights();
    state.unnest("fc");
    state.write(sandbox.path("bare.safetensors")).unwrap();
    let line = "embed data/test --weights bare.safetensors -a smallnet --image-size 8";
    assert_eq!(
        sandbox.json(&format!("{line} -o out/f.npy"))["images"],
        json!(3)
    );

    let before = fs::read(sandbox.path("out/f.npy")).unwrap();
    sandbox.write("data/test/red/9.png", "no image");
    sandbox.refuses(&format!("{line} -o out/f.npy"), &["9.png"]);
    assert_eq!(fs::read(sandbox.path("out/f.npy")).unwrap(), before);
    assert_eq!(sandbox.list("out"), ["f.npy", "f.paths.jsonl"]);
    sandbox.refuses(&format!("{line} -o bare.safetensors"), &["no .npy file"]);
    sandbox.refuses("embed data -o f.npy", &["no weights"]);
}

#[test]
fn tta_averages_the_probabilities_of_an_image_and_its_mirror_image() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 2 --out run");
    for (name, is_mirrored) in [("one/red/a.ppm", false), ("b.ppm", true)] {
        let column = |at: usize| {
            if is_mirrored {
                7 - at / 3 % 8
            } else {
                at / 3 % 8
            }
        };
        let pixels = (0..192).map(|at| (column(at) * column(at) * (5 - at % 3)) as u8);
        sandbox.write(
            name,
            Vec::from_iter(b"P6 8 8 255\n".iter().copied().chain(pixels)),
        );
    }
    let red = |line: &str| {
        let logits =
            numbers(&sandbox.json(&format!("predict {line} --weights run --logits"))["logits"]);
        logits[2].exp() / logits.iter().map(|it| it.exp()).sum::<f64>()
    };
    let [plain, mirrored, both] = ["one/red/a.ppm", "b.ppm", "one/red/a.ppm --tta"].map(red);
    assert!((plain - mirrored).abs() > 1e-4 && (both - (plain + mirrored) / 2.0).abs() < 1e-6);
    for command in ["validate", "test"] {
        let result = sandbox.json(&format!("{command} one --weights run --tta"));
        assert!((result["loss"].as_f64().unwrap() + both.ln()).abs() < 1e-5);
    }
}

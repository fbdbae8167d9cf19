//! Whole run folders of each format version, which every later release must go on with.
//!
//! Each was paused before the last of its 9 steps. Its convolutions are frozen at the repeating
//! values of `golden/zip.pth`, which keeps the archive small. It draws nothing at random, since
//! another release may draw other values.

use flate2::read::GzDecoder;

use crate::support::Sandbox;

/// The rates of all steps, and the last validation's loss, as the first release had them.
const RATES: [f64; 9] = [
    0.0025, 0.005, 0.0075, 0.01, 0.00933, 0.0075, 0.005, 0.0025, 0.00067,
];
const FINAL_LOSS: f64 = 2.47876;

fn unpacked() -> Sandbox {
    unpack(include_bytes!("../formats/run-1.tar.gz"))
}

fn unpack(archive: &[u8]) -> Sandbox {
    let (sandbox, archive) = (Sandbox::new(), GzDecoder::new(archive));
    tar::Archive::new(archive).unpack(sandbox.path("")).unwrap();
    sandbox
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64]) {
    let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-3 * b;
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(is_close),
        "{found:?} is not {expected:?}"
    );
}

#[test]
fn its_best_checkpoint_and_its_export_evaluate_as_they_did() {
    let sandbox = unpacked();
    let rows = sandbox.metrics("run");
    let logged = rows.iter().find_map(|row| row.get("val_loss")).unwrap();
    for weights in ["run", "export.safetensors"] {
        let line = format!("validate --weights {weights} -b 8 --limit-val-batches 2");
        assert_close(&[sandbox.json(&line)["loss"].as_f64().unwrap()], &[*logged]);
    }
}

#[test]
fn it_resumes_to_the_same_end() {
    let sandbox = unpacked();
    let rows = sandbox.metrics("run");
    let result = sandbox.json("fit --resume auto --out run");
    assert_close(
        &[result["metrics"]["val_loss"].as_f64().unwrap()],
        &[FINAL_LOSS],
    );
    assert_close(&sandbox.each_step("run", "lr"), &RATES);
    assert!(sandbox.metrics("run").starts_with(&rows));
}

#[test]
fn its_config_repeats_it() {
    let sandbox = unpacked();
    // The config names its first weights by an absolute path.
    let line = "fit --config run/config.yaml --weights start.safetensors --max-steps null";
    let result = sandbox.json(&format!("{line} --out again"));
    // Its average now warms up, which changes only what is validated.
    let losses = ["again", "run"].map(|run| sandbox.each_step(run, "train_loss"));
    assert_close(&losses[0][..5], &losses[1]);
    let loss = result["metrics"]["val_loss"].as_f64().unwrap();
    assert!((loss - FINAL_LOSS).abs() < 0.01, "{loss}");
    assert_close(&sandbox.each_step("again", "lr"), &RATES);
}

#[test]
fn it_gives_a_report_with_every_section() {
    let sandbox = unpacked();
    assert_eq!(sandbox.ok("report run").stderr, "");
    let page = sandbox.read("run/report.html");
    for part in [
        "All settings",
        "<svg",
        "class=\"matrix",
        "class=\"verdict",
        "Ankle boot",
    ] {
        assert!(page.contains(part), "{part}");
    }
}

/// Its data, `trees`, has moved. Half of it are copies, and all of it is partly transparent.
fn run_on_a_folder() -> Sandbox {
    unpack(include_bytes!("../formats/run-1-folder.tar.gz"))
}

#[test]
fn a_run_on_a_folder_keeps_its_hold_out_and_its_pixels_through_later_launches() {
    let sandbox = run_on_a_folder();
    let line = sandbox.json("predict trees/ash/0.png --weights run");
    assert_close(
        &[line["top"][0]["probability"].as_f64().unwrap()],
        &[0.60219],
    );
    let stderr = sandbox.ok("fit trees --resume run --max-steps 6").stderr;
    assert!(stderr.contains("24 training and 6 validation"), "{stderr}");
    let result = sandbox.json("fit --resume run");
    assert_close(
        &[result["metrics"]["val_loss"].as_f64().unwrap()],
        &[0.71336],
    );
}

#[test]
fn a_run_on_a_folder_is_scored_without_the_images_that_trained_it() {
    let sandbox = run_on_a_folder();
    std::fs::rename(sandbox.path("trees"), sandbox.path("renamed")).unwrap();
    let result = sandbox.json("validate renamed --weights run");
    // Of its six held-out images, the others have copies that trained.
    assert!(
        result["samples"] == 2 && result["left_out"] == 28,
        "{result}"
    );

    sandbox.add_classes("other", &["ash", "elm"], 40);
    assert_eq!(sandbox.json("validate other --weights run")["samples"], 80);
}

#[test]
fn a_run_of_format_2_knows_its_images_and_resumes_to_the_same_end() {
    let sandbox = unpack(include_bytes!("../formats/run-2.tar.gz"));
    for weights in ["run", "export.safetensors"] {
        let result = sandbox.json(&format!("validate trees --weights {weights}"));
        assert!(
            result["samples"] == 7 && result["left_out"] == 23,
            "{result}"
        );
        assert_close(&[result["loss"].as_f64().unwrap()], &[0.69715]);
    }
    let outcome = sandbox.ok("fit trees --resume run --json");
    assert!(!outcome.stderr.contains("warning"), "{}", outcome.stderr);
    let result: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_close(
        &[result["metrics"]["val_loss"].as_f64().unwrap()],
        &[0.63045],
    );
}

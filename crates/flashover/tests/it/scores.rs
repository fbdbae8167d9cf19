//! Validation images never trained the model, and test images never chose it.

use std::fs;

use flashover::nn::state::StateDict;
use serde_json::{Value, json};

use crate::support::{CLASSES, SMALL, Sandbox};

/// `flat` has 20 images of each class, of which the run in `run` holds out two.
fn trained_on_flat(options: &str) -> (Sandbox, Value) {
    let sandbox = Sandbox::new();
    sandbox.add_classes("flat", &CLASSES, 20);
    let result = sandbox.json(&format!("fit flat {SMALL} --epochs 1 --out run {options}"));
    (sandbox, result)
}

#[track_caller]
fn assert_scores(
    sandbox: &Sandbox,
    line: &str,
    split: &str,
    [samples, left_out]: [u64; 2],
) -> Value {
    let result = sandbox.json(&format!("{line} -b 8 --threads 1"));
    let found = json!([result["split"], result["samples"], result["left_out"]]);
    assert_eq!(found, json!([split, samples, left_out]), "{line}");
    result
}

fn rename(sandbox: &Sandbox, from: &str, to: &str) {
    fs::rename(sandbox.path(from), sandbox.path(to)).unwrap();
}

/// The files of `flat` that have validated the run, or else those that have trained it.
fn files_of_run(sandbox: &Sandbox, held_out: bool) -> Vec<String> {
    use flashover::data::{ImageData, Split};
    let data = ImageData::open(sandbox.path("flat"))
        .unwrap()
        .hold_out(0.1)
        .unwrap();
    let split = if held_out {
        Split::Validation
    } else {
        Split::Train
    };
    let paths = data.split(split).unwrap();
    paths
        .paths()
        .map(|path| path.display().to_string())
        .collect()
}

#[test]
fn a_runs_folder_is_scored_on_its_held_out_images_wherever_it_is() {
    let (sandbox, fitted) = trained_on_flat("");
    sandbox.ok("export run -o model.safetensors");
    let result = assert_scores(&sandbox, "fit -e --resume run", "validation", [6, 54]);
    assert_eq!(result["loss"], fitted["metrics"]["val_loss"]);

    rename(&sandbox, "flat", "moved");
    rename(&sandbox, "moved/red/3.ppm", "moved/red/renamed.ppm");
    for weights in [
        "run",
        "run/checkpoints/last.safetensors",
        "model.safetensors",
    ] {
        let line = format!("moved --weights {weights}");
        assert_scores(&sandbox, &format!("validate {line}"), "validation", [6, 54]);
        assert_scores(
            &sandbox,
            &format!("test {line} --split all"),
            "all",
            [60, 0],
        );
        sandbox.refuses(
            &format!("test {line}"),
            &["no image is unseen", "54", "--split all"],
        );
    }
    let export = StateDict::read(sandbox.path("model.safetensors")).unwrap();
    assert!(!format!("{:?}", export.metadata()).contains("flat"));
}

#[test]
fn another_folder_is_read_whole_but_for_the_images_that_the_weights_have_seen() {
    let (sandbox, _) = trained_on_flat("");
    sandbox.add_classes("other", &CLASSES, 5);
    assert_scores(&sandbox, "test other --weights run", "all", [15, 0]);
    assert_eq!(sandbox.ok("validate other --weights run").stderr, "");

    for (held_out, name) in [(false, "trained"), (true, "validated")] {
        let file = &files_of_run(&sandbox, held_out)[0];
        fs::copy(file, sandbox.path(&format!("other/blue/{name}.ppm"))).unwrap();
    }
    assert_scores(
        &sandbox,
        "validate other --weights run",
        "validation",
        [16, 1],
    );
    assert_scores(&sandbox, "test other --weights run", "test", [15, 2]);
    assert_scores(
        &sandbox,
        "test data --weights run --split all",
        "all",
        [30, 0],
    );
}

#[test]
fn copies_across_the_users_splits_stay_and_are_counted() {
    let sandbox = Sandbox::new();
    for (index, split) in ["val", "val", "test"].iter().enumerate() {
        let [from, to] = [
            format!("train/red/{index}"),
            format!("{split}/red/copy{index}"),
        ]
        .map(|name| sandbox.path(&format!("data/{name}.ppm")));
        fs::copy(from, to).unwrap();
    }
    let stderr = sandbox
        .ok(&format!("fit data {SMALL} --epochs 1 --out run"))
        .stderr;
    for part in [
        "21 training and 8 validation",
        "2 validation images are copies",
        "1 test images are copies",
    ] {
        assert!(stderr.contains(part), "{stderr}");
    }
    assert_scores(
        &sandbox,
        "validate data --weights run",
        "validation",
        [6, 2],
    );
}

#[test]
fn a_test_folder_chooses_nothing() {
    let sandbox = Sandbox::new();
    fs::remove_dir_all(sandbox.path("data/val")).unwrap();
    let stderr = sandbox
        .ok(&format!(
            "fit data {SMALL} --epochs 1 --val-split 0.3 --out run"
        ))
        .stderr;
    assert!(stderr.contains("15 training and 6 validation"), "{stderr}");
    assert_scores(
        &sandbox,
        "validate data --weights run",
        "validation",
        [6, 15],
    );
    assert_scores(&sandbox, "test data --weights run", "test", [3, 0]);
    let all = sandbox.json(&format!("fit data {SMALL} --epochs 1 --val-split 0"));
    assert!(all["metrics"]["val_loss"].is_null());
}

fn add_idx(sandbox: &Sandbox) {
    for (split, count) in [("train", 40u8), ("t10k", 10)] {
        let pixels =
            (0..64 * u32::from(count)).map(|at| (at * at / 7 + at / 64 + u32::from(count)) as u8);
        let images = [0, 0, 8, 3, 0, 0, 0, count, 0, 0, 0, 8, 0, 0, 0, 8]
            .into_iter()
            .chain(pixels);
        sandbox.write(
            &format!("idx/{split}-images-idx3-ubyte"),
            Vec::from_iter(images),
        );
        let labels = [0, 0, 8, 1, 0, 0, 0, count]
            .into_iter()
            .chain((0..count).map(|at| at % 2));
        sandbox.write(
            &format!("idx/{split}-labels-idx1-ubyte"),
            Vec::from_iter(labels),
        );
    }
}

#[test]
fn a_benchmarks_test_score_is_shown_and_its_run_stands_for_its_last_checkpoint() {
    let sandbox = Sandbox::new();
    add_idx(&sandbox);
    let line = format!("fit idx {SMALL} --epochs 2");
    let result = sandbox.json(&format!("{line} --out run"));
    assert!(result["steps"] == 10 && result["best_top1"].is_null());
    assert_eq!(sandbox.list("run/checkpoints"), ["last.safetensors"]);
    let tested = assert_scores(&sandbox, "test idx --weights run", "test", [10, 0]);
    assert_eq!(tested["loss"], result["metrics"]["val_loss"]);
    let page = sandbox.read("run/report.html");
    assert!(page.contains("Test top-1") && !page.contains("Best top-1"));
    sandbox.refuses(
        "fit --resume run --epochs 3 --early-stopping 1",
        &["test images"],
    );

    let stderr = sandbox
        .ok(&format!("{line} --early-stopping 1 --out stopped"))
        .stderr;
    assert!(stderr.contains("36 training and 4 validation"), "{stderr}");
}

#[test]
fn fine_tuning_never_validates_on_images_that_trained_its_weights() {
    let (sandbox, _) = trained_on_flat("");
    sandbox.ok("export run -o model.safetensors");
    let line = "fit flat --weights model.safetensors --epochs 1";
    let stderr = sandbox.ok(&format!("{line} --val-split 0.5")).stderr;
    assert!(stderr.contains("54 training and 6 validation"), "{stderr}");

    // The record outlives a run on other data.
    sandbox.ok("fit data --weights run --epochs 1 --out second");
    assert_scores(
        &sandbox,
        "validate flat --weights second",
        "validation",
        [6, 54],
    );

    sandbox.ok(&format!("{line} --val-split 0 --out all"));
    let stderr = sandbox.ok("fit flat --weights all --epochs 1").stderr;
    assert!(
        stderr.contains("does not validate") && stderr.contains("60 training and 0"),
        "{stderr}"
    );
}

#[test]
fn a_run_resumes_on_its_moved_folder_and_refuses_other_data() {
    let (sandbox, _) = trained_on_flat("--epochs 2 --max-steps 3");
    sandbox.ok(&format!("fit flat {SMALL} --epochs 2 --out whole"));
    sandbox.add_classes("other", &CLASSES, 21);
    sandbox.refuses(
        "fit other --out run --resume auto",
        &["63 added", "60 removed", "--weights"],
    );
    rename(&sandbox, "flat", "moved");
    let stderr = sandbox.ok("fit moved --out run --resume auto").stderr;
    assert!(!stderr.contains("warning"), "{stderr}");
    sandbox.assert_same_run("run", "whole");
}

#[test]
fn up_to_a_tenth_of_the_files_may_change_and_the_validation_stays() {
    let (sandbox, _) = trained_on_flat("");
    let [trained, held_out] = [false, true].map(|side| files_of_run(&sandbox, side));
    fs::remove_file(&trained[0]).unwrap();
    fs::rename(&trained[1], sandbox.path("flat/red/moved.ppm")).unwrap();
    fs::copy(&held_out[0], sandbox.path("flat/blue/copy.ppm")).unwrap();
    sandbox.add_classes("flat/red", &["new"], 4);
    sandbox.refuses(
        "fit --resume run --epochs 2",
        &["5 added, 1 removed, 1 moved"],
    );

    fs::remove_file(sandbox.path("flat/red/new/0.ppm")).unwrap();
    let stderr = sandbox.ok("fit --resume run --epochs 2").stderr;
    for part in [
        "4 added, 1 removed, 1 moved",
        "56 training and 6 validation",
    ] {
        assert!(stderr.contains(part), "{stderr}");
    }
    assert_eq!(
        sandbox.list("run/checkpoints"),
        ["best.safetensors", "last.safetensors"]
    );
}

#[test]
fn best_is_never_compared_across_validation_sets_or_metrics_and_never_lost() {
    for change in ["", "--limit-val-batches 1 -b 2", "--monitor val_loss"] {
        let (sandbox, _) = trained_on_flat("");
        let best = sandbox.weights("run");
        if change.is_empty() {
            fs::remove_file(&files_of_run(&sandbox, true)[0]).unwrap();
        }
        // Such a rate leaves nothing better than before.
        let result = sandbox.json(&format!("fit --resume run --epochs 2 --lr 5 {change}"));
        assert!(sandbox.weights("run/checkpoints/best-until-step-7.safetensors") == best);
        assert!(sandbox.weights("run") == sandbox.last("run"), "{change}");
        if !change.contains("monitor") {
            assert_eq!(result["best_top1"], result["metrics"]["val_top1"]);
        }
    }
}

#[test]
fn a_limited_validation_is_a_sample_across_the_classes() {
    let (sandbox, fitted) = trained_on_flat("--val-split 0.5 -b 3 --limit-val-batches 0.3");
    let stored: Value = serde_json::from_str(&sandbox.read("run/mistakes.json")).unwrap();
    let counts = stored["classes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["images"]);
    assert_eq!(Vec::from_iter(counts), [3, 3, 3]);
    let again =
        sandbox.json("validate flat --weights run -b 3 --limit-val-batches 0.3 --threads 1");
    assert_eq!(again["loss"], fitted["metrics"]["val_loss"]);
}

#[test]
fn of_equal_scores_the_lower_loss_is_best() {
    let sandbox = Sandbox::new();
    // With three classes, top-5 is always 100%.
    sandbox.fit("--monitor val_top5 --epochs 6 -b 7 --lr 0.02 --augment none --out run");
    let rows = sandbox.metrics("run");
    let losses: Vec<_> = rows
        .iter()
        .filter_map(|row| row.get("val_loss").copied())
        .collect();
    let lowest = losses.iter().copied().fold(f64::MAX, f64::min);
    let found = sandbox.json("validate data --weights run")["loss"]
        .as_f64()
        .unwrap();
    assert!(
        lowest < losses[0] && (found - lowest).abs() < 1e-4,
        "{found} of {losses:?}"
    );
}

//! `--recipe finetune`, `--freeze backbone` and their options.

use std::fs;

use flashover::burn::tensor::TensorData;
use flashover::nn::state::StateDict;
use serde_json::json;

use crate::support::{SMALL, Sandbox, TINY, Tensors};

pub const TUNE: &str = "fit two --weights start.safetensors -b 8 --seed 1 --threads 1 -p 1";

/// With weights for three classes, and a folder `two` of 30 green and 12 red images.
pub fn with_weights() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 6 -b 7 --lr 0.02 --augment none --out first");
    sandbox.ok("export first -o start.safetensors");
    sandbox.add_classes("two", &["green"], 30);
    sandbox.add_classes("two", &["red"], 12);
    sandbox
}

/// The names of the tensors outside the head that differ.
fn changed(before: &Tensors, after: &Tensors) -> Vec<String> {
    let names = before.keys().filter(|name| !name.starts_with("fc."));
    (names.filter(|&name| before[name] != after[name]).cloned()).collect()
}

#[test]
fn it_is_the_default_for_a_new_head_unless_the_user_has_a_way_of_training() {
    let sandbox = with_weights();
    let config = |line: &str| sandbox.json(&format!("{line} --print-config"));
    let default = config(TUNE);
    assert!(default["recipe"] == "finetune" && default["optimizer"] == "adamw");
    assert!(default["fit_head"] == true && default["class_weights"] == "balanced");
    for own in [
        "--lr 0.01",
        "--optimizer sgd",
        "--nesterov",
        "--recipe imagenet",
    ] {
        let given = config(&format!("{TUNE} {own}"));
        assert!(
            given["fit_head"] == false && given["optimizer"] == "sgd",
            "{own}"
        );
    }
    for line in ["fit data --weights start.safetensors", "fit two"] {
        assert!(config(line)["recipe"].is_null(), "{line}");
    }
    let named = config("fit data --weights start.safetensors --recipe finetune");
    assert!(named["fit_head"] == false && named["class_weights"] == "none");
    assert_eq!(config("fit two --recipe finetune")["pretrained"], true);
}

#[test]
fn options_that_are_given_are_obeyed() {
    let sandbox = with_weights();
    let line = "--recipe finetune --lr 0.003 --epochs 2 --no-fit-head --no-freeze-norm-stats \
                --layer-decay 1 --class-weights none --augment cifar --monitor val_loss";
    let result = sandbox.json(&format!("{TUNE} {line} --out run"));
    assert_eq!(result["epochs"], 2);
    assert_eq!(sandbox.each_step("run", "lr")[0], 0.003);
    let config = sandbox.read("run/config.yaml");
    for kept in ["head_decay: null", "final_margin: null", "augment: cifar"] {
        assert!(config.contains(kept), "{kept}");
    }
    let moved = changed(&sandbox.weights("start.safetensors"), &sandbox.last("run"));
    assert!(moved.iter().any(|name| name.ends_with("running_var")));
}

#[test]
fn it_says_and_records_what_it_chose_so_that_its_config_repeats_it() {
    let sandbox = with_weights();
    let stderr = sandbox.ok(&format!("{TUNE} --epochs 3 --out run")).stderr;
    assert!(stderr.contains("recipe finetune: the head on frozen features, then 3 epochs"));
    let first = &sandbox.metrics("run")[0];
    assert_eq!([first["step"], first["val_top1"]], [0.0, 100.0]);
    assert!(!sandbox.read("run/config.yaml").contains("head_decay: null"));
    sandbox.ok("fit --config run/config.yaml --out again");
    sandbox.assert_same_run("again", "run");

    let moved = changed(&sandbox.weights("start.safetensors"), &sandbox.last("run"));
    assert!(moved.iter().any(|name| name.ends_with("bn1.weight")));
    assert!(
        !moved.iter().any(|name| name.contains("running")),
        "{moved:?}"
    );
}

#[test]
fn the_rate_follows_the_size_of_the_weights_and_the_number_of_images() {
    let sandbox = with_weights();
    let mut state = StateDict::read(sandbox.path("start.safetensors")).unwrap();
    let filters = state.iter().filter(|(_, data)| data.rank() > 1);
    let larger = Vec::from_iter(filters.map(|(name, data)| {
        let values = data.iter::<f32>().map(|it| 4.0 * it).collect();
        (
            name.to_owned(),
            TensorData::new(values, data.shape().clone()),
        )
    }));
    for (name, data) in larger {
        state.insert(name, data);
    }
    state.write(sandbox.path("large.safetensors")).unwrap();

    let rate = |run: &str, options: &str| {
        sandbox.ok(&format!("{TUNE} --epochs 1 --out {run} {options}"));
        let config = sandbox.json(&format!("fit --config {run}/config.yaml --print-config"));
        config["lr"].as_f64().unwrap()
    };
    let base = rate("base", "--val-split 0");
    let large = rate("large", "--val-split 0 --weights large.safetensors");
    let half = rate("half", "--val-split 0.5");
    // Rates are rounded to two digits.
    assert!((large / base - 4.0).abs() < 0.4, "{base} {large}");
    assert!((base / half - 2.0).abs() < 0.2, "{base} {half}");
}

#[test]
fn validation_images_have_no_say_in_the_weights() {
    let sandbox = with_weights();
    fs::create_dir(sandbox.path("split")).unwrap();
    fs::rename(sandbox.path("two"), sandbox.path("split/train")).unwrap();
    for (run, count) in [("few", 3), ("many", 9)] {
        sandbox.add_classes("split/val", &["green", "red"], count);
        sandbox.ok(&format!(
            "{} --epochs 2 --out {run}",
            TUNE.replace("two", "split")
        ));
    }
    assert!(sandbox.last("few") == sandbox.last("many"));
}

#[test]
fn it_resumes_bit_for_bit_between_and_within_its_stages() {
    let sandbox = with_weights();
    for options in ["", "--val-split 0", "--freeze backbone", "--devices 2"] {
        let line = format!("{TUNE} --epochs 3 {options}");
        let whole = sandbox.json(&format!("{line} --out whole"));
        sandbox.ok(&format!("{line} --out paused --max-steps 0"));
        sandbox.ok("fit --resume paused --max-steps 2");
        let resumed = sandbox.json("fit --resume paused");
        sandbox.assert_same_run("paused", "whole");
        assert!(
            sandbox.weights("paused") == sandbox.weights("whole"),
            "{options}"
        );
        assert_eq!(resumed["best_top1"], whole["best_top1"]);
        assert_eq!(
            sandbox.read("paused/config.yaml"),
            sandbox.read("whole/config.yaml")
        );
        for run in ["whole", "paused"] {
            fs::remove_dir_all(sandbox.path(run)).unwrap();
        }
    }
}

#[cfg(unix)]
#[test]
fn a_signal_during_the_first_stage_saves_and_the_run_resumes_to_the_same_end() {
    use std::process::Stdio;

    let sandbox = with_weights();
    let line = "fit demo --weights start.safetensors --freeze backbone --seed 1 --threads 1";
    let mut command = sandbox.command(&format!("{line} --out stopped"));
    let mut child = (command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()).unwrap();
    // The folder is locked just before the first stage.
    while !sandbox.path("stopped/.lock").exists() {
        assert!(child.try_wait().unwrap().is_none());
    }
    crate::support::send_signal(&child, "TERM");
    assert_eq!(child.wait().unwrap().code(), Some(143));
    sandbox.ok("fit --resume stopped");
    sandbox.ok(&format!("{line} --out whole"));
    sandbox.assert_same_run("stopped", "whole");
    assert!(sandbox.weights("stopped") == sandbox.weights("whole"));
}

#[test]
fn the_first_stage_stays_the_best_only_if_the_second_is_clearly_worse() {
    let sandbox = with_weights();
    let line = format!("{TUNE} --val-split 0.4 --epochs 3");
    sandbox.ok(&format!("{line} --out good"));
    assert!(sandbox.weights("good") == sandbox.last("good"));

    // This decay takes every weight to 0.
    let wreck = "--recipe finetune --lr 0.01 --weight-decay 100 --layer-decay 1 --ema 0";
    let stdout = sandbox.ok(&format!("{line} {wreck} --out bad")).stdout;
    assert!(
        stdout.contains("best top-1: 100.00%, before the first epoch"),
        "{stdout}"
    );
    assert_eq!(sandbox.json("validate two --weights bad")["top1"], 100.0);
    let start = sandbox.weights("start.safetensors");
    assert_eq!(changed(&start, &sandbox.weights("bad")), [""; 0]);
    assert!(sandbox.read("bad/report.html").contains("100.00%"));
}

#[test]
fn a_frozen_backbone_is_the_first_stage_alone_on_any_number_of_ranks() {
    let sandbox = with_weights();
    let line = format!("{TUNE} --freeze backbone");
    let alone = sandbox.json(&format!("{line} --out run"));
    assert!(
        alone["steps"] == 0 && alone["best_top1"] == 100.0,
        "{alone}"
    );
    assert_eq!(alone["metrics"]["train_top1"], 100.0);
    let start = sandbox.weights("start.safetensors");
    assert_eq!(changed(&start, &sandbox.weights("run")), [""; 0]);

    let shared = sandbox.json(&format!("{line} --devices 3"));
    let [a, b] = [alone, shared].map(|it| it["metrics"]["val_loss"].as_f64().unwrap());
    assert!((a - b).abs() < 1e-3, "{a} {b}");
    sandbox.refuses(
        &format!("{line} --no-fit-head --epochs 0"),
        &["--epochs", "--fit-head"],
    );
}

#[test]
fn reused_features_train_a_head_as_fresh_ones_do_and_spare_the_backbone() {
    let sandbox = with_weights();
    let line =
        format!("{TUNE} --lr 0.01 --augment none --epochs 4 --profiler ops --profile-wait 10");
    let runs = [("backbone", "reused"), ("[!f]*", "fresh")].map(|(pattern, run)| {
        let result = sandbox.json(&format!("{line} --freeze {pattern} --out {run}"));
        (
            result["profile"].to_string(),
            sandbox.each_step(run, "train_loss"),
        )
    });
    assert!(
        runs[0]
            .1
            .iter()
            .zip(&runs[1].1)
            .all(|(a, b)| (a - b).abs() < 1e-4)
    );
    let has_convolutions = |run: &str| {
        let trace = sandbox.read(&format!("{run}/traces/training_step.rank0.pt.trace.json"));
        trace.contains("\"conv")
    };
    assert_eq!(["reused", "fresh"].map(has_convolutions), [false, true]);
}

#[test]
fn balanced_classes_count_alike_in_the_training_loss() {
    let sandbox = with_weights();
    let line = format!("{TUNE} --lr 0 --freeze backbone --augment none --val-split 0 -b 42");
    let loss = |weights: &str| {
        let result = sandbox.json(&format!(
            "{line} --epochs 1 --class-weights {weights} --out {weights}"
        ));
        result["metrics"]["train_loss"].as_f64().unwrap()
    };
    let (plain, balanced) = (loss("none"), loss("balanced"));
    let of_class = ["green", "red"].map(|class| {
        let lines = sandbox
            .ok(&format!("predict two/{class} --weights none --json"))
            .stdout;
        let losses = Vec::from_iter(lines.lines().map(|line| {
            let line: serde_json::Value = serde_json::from_str(line).unwrap();
            let own =
                (line["top"].as_array().unwrap().iter()).find(|it| it["class"] == json!(class));
            -own.unwrap()["probability"].as_f64().unwrap().ln()
        }));
        losses.iter().sum::<f64>() / losses.len() as f64
    });
    assert!((plain - (30.0 * of_class[0] + 12.0 * of_class[1]) / 42.0).abs() < 1e-4);
    assert!((balanced - (of_class[0] + of_class[1]) / 2.0).abs() < 1e-4);
    assert!((plain - balanced).abs() > 1e-3);
}

#[test]
fn the_first_stage_takes_odd_heads_and_the_fewest_images() {
    let sandbox = with_weights();
    sandbox.add_classes("one", &["green", "red"], 1);
    let line = "--weights start.safetensors --val-split 0 --freeze backbone --num-classes 5";
    assert_eq!(
        sandbox.json(&format!("fit one {line}"))["metrics"]["train_top1"],
        100.0
    );

    sandbox.ok("fit data -a squeezenet1_1 --image-size 32 --max-steps 1 --out squeeze");
    let line = "fit two --weights squeeze --fast-dev-run";
    assert!(sandbox.ok(line).stderr.contains("recipe finetune: "));
    sandbox.refuses(
        &format!("{line} --fit-head"),
        &["squeezenet1_1", "pooled features"],
    );
}

#[test]
fn hints_come_only_when_they_are_due() {
    let sandbox = with_weights();
    let stderr = sandbox.ok(&format!("{TINY} --epochs 1 --lr 0")).stderr;
    assert!(stderr.contains("--pretrained --arch resnet18") && stderr.contains("near chance"));
    for line in [
        format!("{TUNE} --epochs 1"),
        format!("fit demo {SMALL} --max-steps 1"),
    ] {
        let stderr = sandbox.ok(&line).stderr;
        assert!(!stderr.contains("hint"), "{stderr}");
    }
}

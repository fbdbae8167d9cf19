//! `fit --folds`.

use std::collections::HashMap;

use serde_json::Value;

use crate::support::{SMALL, Sandbox};
use crate::tables::{competition, tinted};

const FOLDS: &str = "fit kaggle --folds 3 --epochs 2 --lr 0.003 --augment none";

fn rows(sandbox: &Sandbox, run: &str) -> Vec<Vec<String>> {
    let text = sandbox.read(&format!("{run}/out_of_fold.csv"));
    Vec::from_iter(
        text.lines()
            .skip(1)
            .map(|it| it.split(',').map(Into::into).collect()),
    )
}

fn probability(sandbox: &Sandbox, image: &str, weights: &str) -> f64 {
    let line = sandbox.json(&format!("predict {image} --weights {weights}"));
    let mut top = line["top"].as_array().unwrap().iter();
    top.find(|it| it["index"] == 0).unwrap()["probability"]
        .as_f64()
        .unwrap()
}

#[test]
fn each_image_is_predicted_once_by_the_model_that_has_not_seen_its_group() {
    let sandbox = competition(&["a", "b", "c"]);
    let result = sandbox.json(&format!("{FOLDS} {SMALL} --out run"));
    let rows = rows(&sandbox, "run");
    assert_eq!(rows.len(), 60);
    let mut tallies = HashMap::<usize, [f64; 2]>::new();
    for (id, row) in rows.iter().enumerate() {
        assert!(row[0].ends_with(&format!("{id:03}.ppm")) && row[1] == rows[id / 3 * 3][1]);
        let tally = tallies.entry(row[1].parse().unwrap()).or_default();
        *tally = [
            tally[0] + 100.0 * f64::from(row[2] == row[3]),
            tally[1] + 1.0,
        ];
    }
    let scores = [0, 1, 2].map(|fold| tallies[&fold][0] / tallies[&fold][1]);
    let mean = scores.iter().sum::<f64>() / 3.0;
    let spread = (scores.map(|it| (it - mean).powi(2)).iter().sum::<f64>() / 2.0).sqrt();
    let is = |value: &Value, expected: f64| (value.as_f64().unwrap() - expected).abs() < 1e-6;
    assert!(
        is(&result["mean_top1"], mean) && is(&result["std_top1"], spread),
        "{result}"
    );
    for (fold, score) in scores.into_iter().enumerate() {
        let own = sandbox.json(&format!("validate kaggle --weights run/fold_{fold}"));
        assert!(is(&result["folds"][fold]["top1"], score) && is(&own["top1"], score));
        // The fold has chosen no checkpoint.
        assert_eq!(
            sandbox.list(&format!("run/fold_{fold}/checkpoints")),
            ["last.safetensors"]
        );
    }
    let own = probability(&sandbox, &rows[7][0], &format!("run/fold_{}", rows[7][1]));
    assert!((own - rows[7][5].parse::<f64>().unwrap()).abs() < 1e-5);
    let page = sandbox.read("run/report.html");
    assert!(page.contains("60 out-of-fold images") && page.contains("fold_2"));

    // One fold alone is an ordinary run.
    sandbox.ok(&format!("{FOLDS} {SMALL} --fold 1 --out alone"));
    sandbox.assert_same_run("alone", "run/fold_1");
}

#[test]
fn its_folder_is_the_mean_of_the_models_and_is_not_scored_on_their_images() {
    let sandbox = competition(&["a", "b"]);
    sandbox.ok(&format!("{FOLDS} {SMALL} --out run"));
    let image = "kaggle/test_images/000.ppm";
    let each = [0, 1, 2].map(|fold| probability(&sandbox, image, &format!("run/fold_{fold}")));
    assert!((probability(&sandbox, image, "run") - each.iter().sum::<f64>() / 3.0).abs() < 1e-5);
    assert!(each[0] != each[1]);

    sandbox.refuses("validate kaggle --weights run", &["60 images that trained"]);
    for (id, class) in ["a", "b"].into_iter().enumerate() {
        let seen = std::fs::read(sandbox.path(&format!("kaggle/train_images/00{id}.ppm")));
        sandbox.write(&format!("more/{class}/seen.ppm"), seen.unwrap());
        sandbox.write(&format!("more/{class}/new.ppm"), tinted(1 << id, 900));
    }
    let result = sandbox.json("test more --weights run --devices 2");
    assert!(
        result["samples"] == 2 && result["left_out"] == 2,
        "{result}"
    );
    for line in [
        "export run -o x.safetensors",
        "fit more --weights run",
        "embed more --weights run -o x.npy",
    ] {
        sandbox.refuses(line, &["mean of 3 models", "fold_0"]);
    }
}

#[test]
fn it_resumes_to_the_same_end_but_not_on_other_data() {
    let sandbox = competition(&["a", "b"]);
    let mut whole = sandbox.json(&format!("{FOLDS} {SMALL} --out whole"));
    let paused = sandbox.json(&format!("{FOLDS} {SMALL} --out run --max-steps 7"));
    assert!(paused["stop_reason"] == "max_steps" && paused["mean_top1"].is_null());
    sandbox.refuses(
        "predict kaggle --weights run",
        &["not finished", "--resume auto"],
    );
    for line in [
        &format!("{FOLDS} {SMALL} --out run"),
        "fit kaggle --out run",
    ] {
        sandbox.refuses(line, &["already holds a cross-validation"]);
    }
    let table = sandbox.read("kaggle/train.csv");
    sandbox.write("kaggle/train.csv", table.replace("000,p0", "000,p9"));
    sandbox.refuses("fit --resume run", &["groups differ"]);
    sandbox.write("kaggle/train.csv", table);

    for line in [
        "fit --resume auto --out run",
        "fit --config run/config.yaml --max-steps null --out again",
    ] {
        let mut result = sandbox.json(line);
        let run = result["run_dir"].take();
        for result in [&mut result, &mut whole] {
            (result["run_dir"], result["out_of_fold"]["path"]) = (Value::Null, Value::Null);
        }
        assert_eq!(result, whole);
        sandbox.assert_same_run(&format!("{}/fold_2", run.as_str().unwrap()), "whole/fold_2");
    }
    // A lost fold is trained again, and the finished ones are not.
    std::fs::remove_dir_all(sandbox.path("run/fold_1")).unwrap();
    sandbox.ok(&format!("{FOLDS} {SMALL} --out run --resume auto"));
    let numbers = |run| Vec::from_iter(rows(&sandbox, run).into_iter().map(|it| it[1..].to_vec()));
    assert_eq!(numbers("run"), numbers("whole"));
}

#[test]
fn tags_are_cross_validated_on_several_replicas_and_bad_counts_are_refused() {
    let sandbox = crate::tags::tagged();
    let fit = format!("fit tagged {SMALL} --multi-label --epochs 1");
    let result = sandbox.json(&format!("{fit} --folds 2 --devices 2"));
    assert!(
        result["mean_map"].is_f64() && result["out_of_fold"]["samples"] == 96,
        "{result}"
    );
    assert_eq!(sandbox.list("runs"), ["version_0"]);
    sandbox.refuses(&format!("{fit} --folds 1"), &["--folds"]);
    sandbox.refuses(&format!("{fit} --folds 97"), &["96 different images"]);
    sandbox.refuses(&format!("{fit} --folds 3 --fold 3"), &["no fold 3"]);
    sandbox.write("mine/out_of_fold.csv", "mine");
    sandbox.refuses(&format!("{fit} --folds 2 --out mine"), &["would replace"]);
}

#[test]
fn two_processes_share_one_folder_and_predict_every_image_once() {
    let sandbox = competition(&["a", "b"]);
    let result = sandbox.json(&format!("{FOLDS} {SMALL} --world-size 2"));
    assert_eq!(result["out_of_fold"]["samples"], 60);
    assert_eq!(sandbox.list("runs"), ["version_0"]);
    assert_eq!(rows(&sandbox, "runs/version_0").len(), 60);
}

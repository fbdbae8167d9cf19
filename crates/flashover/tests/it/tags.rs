//! `--multi-label`.

use serde_json::Value;

use crate::support::{SMALL, Sandbox};
use crate::tables::tinted;

const FIT: &str = "fit tagged --multi-label --val-split 0.25 --augment none";

fn tags_of(tints: usize) -> Vec<&'static str> {
    let all = [(4, "blue"), (2, "green"), (1, "red")].into_iter();
    all.filter(|it| tints & it.0 != 0).map(|it| it.1).collect()
}

/// Image `n` has the tints of its last three bits.
pub fn tagged() -> Sandbox {
    let (sandbox, mut table) = (Sandbox::new(), String::from("image,labels\n"));
    for id in 0..96 {
        sandbox.write(
            &format!("tagged/images/{id}.ppm"),
            tinted(id % 8, id as u64),
        );
        table += &format!("{id},{}\n", tags_of(id % 8).join("|"));
    }
    sandbox.write("tagged/train.csv", table);
    sandbox
}

#[test]
fn tags_are_learned_and_travel_with_the_weights() {
    let sandbox = tagged();
    sandbox.refuses(
        &format!("fit tagged {SMALL}"),
        &["train.csv, row 5", "--multi-label"],
    );
    assert_eq!(sandbox.json("check tagged")["classes"], 3);
    let result = sandbox.json(&format!("{FIT} {SMALL} --epochs 8 --lr 0.05 --out run"));
    assert!(
        result["best_map"] == 100.0 && result["best_top1"].is_null(),
        "{result}"
    );
    assert_eq!(result["metrics"]["val_micro_f1"], 100.0);
    let page = sandbox.read("run/report.html");
    assert!(page.contains("<b>100.0%</b> mAP") && page.contains("Average precision"));

    sandbox.ok("export run -o run.safetensors");
    sandbox.write("tagged/sample_submission.csv", "image,labels\n5,\n0,\n2,\n");
    for weights in ["run", "run.safetensors --tta"] {
        let result = sandbox.json(&format!(
            "validate tagged --weights {weights} --devices 2 -b 5"
        ));
        assert!(
            result["map"] == 100.0 && result["macro_f1"] == 100.0,
            "{result}"
        );
        assert!(result["top1"].is_null() && result["classes"][2]["name"] == "red");
        let line = sandbox.json(&format!(
            "predict tagged/images/7.ppm -k 1 --weights {weights}"
        ));
        assert_eq!(line["tags"].as_array().unwrap().len(), 3);
        assert!(
            line["top"][2]["probability"].as_f64().unwrap() > 0.5,
            "{line}"
        );
        let submit =
            format!("predict --submission tagged/sample_submission.csv --weights {weights}");
        assert_eq!(
            sandbox.ok(&submit).stdout,
            "image,labels\n5,blue|red\n0,\n2,green\n"
        );
    }
    // The same classes in folders are one an image, which takes another head.
    let stderr = sandbox
        .ok("fit data --weights run --epochs 0 --out single")
        .stderr;
    assert!(stderr.contains("any number of tags"), "{stderr}");
    sandbox.refuses(
        "validate data --weights single --multi-label",
        &["one class"],
    );
}

#[test]
fn a_run_with_tags_resumes_to_the_same_end_and_logs_the_same_on_two_ranks() {
    let sandbox = tagged();
    let fit = format!(
        "{FIT} {SMALL} --epochs 2 --lr 0.001 --mixup 0.4 --label-smoothing 0.1 --class-weights balanced"
    );
    let whole = sandbox.json(&format!("{fit} --out whole"));
    sandbox.ok(&format!("{fit} --out run --max-steps 11"));
    sandbox.ok("fit --resume run");
    sandbox.assert_same_run("run", "whole");
    let last = "validate tagged --weights run/checkpoints/last.safetensors";
    let result = sandbox.json(&format!("{last} --devices 2 -b 5"));
    assert_eq!(result["map"], whole["metrics"]["val_map"]);
    let two = sandbox.json(&format!("{fit} --devices 2 --out two"));
    assert_eq!(
        two["best_map"],
        sandbox.json("validate tagged --weights two")["map"]
    );
}

#[test]
fn the_fine_tuning_recipe_fits_a_head_for_tags() {
    let sandbox = tagged();
    sandbox.fit("--epochs 6 -b 7 --lr 0.02 --augment none --out first");
    let outcome = sandbox.ok(&format!(
        "{FIT} --weights first --epochs 2 --seed 1 --out run --json"
    ));
    assert!(
        outcome
            .stderr
            .contains("recipe finetune: the head on frozen features")
    );
    let head_alone = sandbox.metrics("run")[0]["val_map"];
    let result: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert!(
        head_alone > 95.0 && result["best_map"].as_f64().unwrap() > 95.0,
        "{result}"
    );
}

//! Tables as DATA, the scores of `validate`, and submissions.

use flashover::data::rand::rngs::StdRng;
use flashover::data::rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::support::{SMALL, Sandbox};

pub const QUICK: &str = "--epochs 6 --lr 0.02 --augment none";

/// A noisy image, bright in the channels whose bits `tints` has.
pub fn tinted(tints: usize, seed: u64) -> Vec<u8> {
    let (mut file, mut rng) = (b"P6 12 10 255\n".to_vec(), StdRng::seed_from_u64(seed));
    file.extend(
        (0..360).map(|byte| 150 * (tints >> (byte % 3) & 1) as u8 + rng.random_range(0..100u8)),
    );
    file
}

/// `kaggle` has 60 training images of 20 patients, and 6 test images. Image `n` has the class
/// `n % classes.len()`, and each test image has another class than the training image of its id.
pub fn competition(classes: &[&str]) -> Sandbox {
    let (sandbox, mut table) = (Sandbox::new(), String::from("image_id,patient_id,label\n"));
    for id in 0..60 {
        let class = id % classes.len();
        sandbox.write(
            &format!("kaggle/train_images/{id:03}.ppm"),
            tinted(1 << class, id as u64),
        );
        table += &format!("{id:03},p{},\"{}\"\n", id / 3, classes[class]);
    }
    for id in 0..6 {
        let image = tinted(1 << ((id + 1) % classes.len()), 100 + id as u64);
        sandbox.write(&format!("kaggle/test_images/{id:03}.ppm"), image);
    }
    sandbox.write("kaggle/train.csv", table);
    sandbox.write(
        "kaggle/sample_submission.csv",
        "image_id,label\n002,x\n000,x\n001,x\n",
    );
    sandbox
}

fn trained(classes: &[&str]) -> Sandbox {
    let sandbox = competition(classes);
    sandbox.ok(&format!("fit kaggle {SMALL} {QUICK} --out run"));
    sandbox
}

fn submit(sandbox: &Sandbox, sample: &str) -> String {
    sandbox.write("kaggle/sample_submission.csv", sample);
    sandbox.ok(SUBMIT).stdout
}

const SUBMIT: &str = "predict --weights run --submission kaggle/sample_submission.csv";

#[test]
fn a_competition_goes_from_check_to_a_submission_with_no_column_options() {
    let sandbox = competition(&["-1", "007", "a, b"]);
    let checked = sandbox.ok("check kaggle");
    assert!(
        checked
            .stdout
            .ends_with("60 images, 3 classes, 0 problems\n"),
        "{}",
        checked.stdout
    );
    let said = "images in \"image_id\", labels in \"label\", groups in \"patient_id\"";
    assert!(checked.stderr.contains(said), "{}", checked.stderr);
    let stderr = sandbox
        .ok(&format!("fit kaggle {SMALL} {QUICK} --out run"))
        .stderr;
    assert!(
        stderr.contains(said) && stderr.contains("54 training and 6 validation"),
        "{stderr}"
    );
    for data in ["kaggle", "kaggle/train.csv"] {
        let result = sandbox.json(&format!("validate {data} --weights run"));
        assert!(
            result["samples"] == 6 && result["top1"] == 100.0,
            "{result}"
        );
    }
    for line in [SUBMIT, &format!("{SUBMIT} kaggle/test_images")] {
        assert_eq!(
            sandbox.ok(line).stdout,
            "image_id,label\n002,-1\n000,007\n001,\"a, b\"\n"
        );
    }
    for command in ["bench data", "bench train", "bench infer"] {
        sandbox.ok(&format!(
            "{command} kaggle -a smallnet --image-size 8 -b 4 --bench-iterations 1"
        ));
    }
    sandbox.ok(&format!(
        "find-lr kaggle {SMALL} --lr-steps 2 --group-column none"
    ));
    sandbox.refuses("check data --group-column patient", &["no table"]);
}

#[test]
fn a_submission_gets_what_its_columns_ask_for() {
    let sandbox = trained(&["cat", "dog"]);
    let rounded = |text: String| {
        let round = |cell: &str| match cell.parse::<f64>() {
            Ok(share) if !cell.starts_with("00") => share.round().to_string(),
            _ => cell.into(),
        };
        Vec::from_iter(text.split([',', '\n']).map(round)).join(" ")
    };
    let sample = "dog,Id,Cat\n0,001.ppm,0\n0,000.ppm,0\n";
    assert_eq!(
        rounded(submit(&sandbox, sample)),
        "dog Id Cat 0 001.ppm 1 1 000.ppm 0 "
    );
    let sample = "id,label\n001,0.5\n000,0.5\n";
    assert_eq!(rounded(submit(&sandbox, sample)), "id label 001 0 000 1 ");
    let sample =
        "\u{feff}ID;Usage;Label\r\n001;Public;cat\r\n\r\n001;Private;cat\r\n000;Public;\r\n";
    let expected = "ID;Usage;Label\n001;Public;cat\n001;Private;cat\n000;Public;dog\n";
    assert_eq!(submit(&sandbox, sample), expected);

    sandbox.write("kaggle/sample_submission.csv", "id,cat,fox\n001,0,0\n");
    sandbox.refuses(SUBMIT, &["\"fox\"", "\"dog\""]);
    // The training image of that id is another image.
    sandbox.write("kaggle/sample_submission.csv", "id,label\n001,x\n030,x\n");
    sandbox.refuses(SUBMIT, &["row 3", "\"030\""]);
    let skipping = sandbox.ok(&format!("{SUBMIT} --on-bad-image skip"));
    assert_eq!(skipping.stdout, "id,label\n001,cat\n030,x\n");
}

#[test]
fn cells_stay_text_and_a_formula_is_never_submitted() {
    let sandbox = trained(&["=1+1", "<b>\u{1b}[31m"]);
    sandbox.refuses(SUBMIT, &["formula"]);
    for line in ["check kaggle", "validate kaggle --weights run"] {
        let outcome = sandbox.ok(line);
        assert!(outcome.stdout.contains("\\u001b[31m") && !outcome.stdout.contains('\u{1b}'));
    }
    let page = sandbox.read("run/report.html");
    assert!(page.contains("&lt;b&gt;") && !page.contains("<b>\u{1b}"));
}

#[test]
fn weights_remember_their_label_column_and_a_run_its_options() {
    let sandbox = competition(&["a", "b"]);
    let table = sandbox
        .read("kaggle/train.csv")
        .replace("label\n", "mine,label\n");
    sandbox.write("kaggle/train.csv", table.replace("\"\n", "\",other\n"));
    let fit =
        format!("fit kaggle {SMALL} {QUICK} --label-column mine --images kaggle/train_images");
    sandbox.ok(&format!("{fit} --out whole"));
    sandbox.ok(&format!("{fit} --out run --max-steps 9"));
    sandbox.ok("fit --resume run");
    sandbox.assert_same_run("run", "whole");
    sandbox.ok("export run -o run.safetensors");
    assert_eq!(
        sandbox.json("validate kaggle --weights run.safetensors")["top1"],
        100.0
    );
    assert!(
        !sandbox
            .read("run/report.html")
            .contains(sandbox.path("").to_str().unwrap())
    );
}

#[test]
fn scores_follow_from_the_predictions_on_any_number_of_ranks() {
    let sandbox = trained(&["cat", "dog"]);
    // Of 7 cats, 5 look like cats. Of 4 dogs, 3 look like dogs.
    let mut table = String::from("file,label\n");
    for (id, look) in [1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 1].into_iter().enumerate() {
        sandbox.write(&format!("new/{id}.ppm"), tinted(look, 500 + id as u64));
        table += &format!("{id}.ppm,{}\n", if id < 7 { "cat" } else { "dog" });
    }
    sandbox.write("new/labels.csv", table);
    let lines = sandbox
        .ok("predict new --weights run --json --logits")
        .stdout;
    let margins = lines.lines().map(|line| {
        let line: Value = serde_json::from_str(line).unwrap();
        let is_dog = ["/7.", "/8.", "/9.", "/10."]
            .iter()
            .any(|it| line["path"].as_str().unwrap().contains(it));
        (
            is_dog,
            line["logits"][1].as_f64().unwrap() - line["logits"][0].as_f64().unwrap(),
        )
    });
    let (dogs, cats): (Vec<_>, Vec<_>) = margins.partition(|it| it.0);
    let pairs = dogs
        .iter()
        .flat_map(|dog| cats.iter().filter(|cat| dog.1 > cat.1))
        .count();

    let mut results = Vec::new();
    for line in [
        "validate new",
        "test new -b 3 --devices 3",
        "validate new -b 2 --devices 2",
    ] {
        let mut result = sandbox.json(&format!("{line} --weights run"));
        let is = |value: &Value, share: f64| (value.as_f64().unwrap() - 100.0 * share).abs() < 1e-4;
        assert!(
            is(&result["balanced_top1"], (5.0 / 7.0 + 0.75) / 2.0),
            "{result}"
        );
        assert!(
            is(&result["macro_f1"], (10.0 / 13.0 + 6.0 / 9.0) / 2.0),
            "{result}"
        );
        assert!(is(&result["roc_auc"], pairs as f64 / 28.0), "{result}");
        let (dog, interval) = (&result["classes"][1], &result["top1_interval"]);
        assert!(dog["name"] == "dog" && dog["count"] == 4, "{result}");
        assert!(
            is(&dog["precision"], 0.6) && is(&dog["recall"], 0.75),
            "{result}"
        );
        assert!(
            is(&interval[0], 0.434355) && is(&interval[1], 0.902539),
            "{result}"
        );
        result["loss"].take();
        results.push(result);
    }
    assert!(results.iter().all(|it| *it == results[0]), "{results:?}");
}

#[test]
fn the_report_leads_with_what_was_learned() {
    let sandbox = competition(&["cat", "dog"]);
    let fit = format!("fit kaggle {SMALL} {QUICK} --val-split 0.5");
    sandbox.ok(&format!("{fit} --out run"));
    sandbox.ok(&format!("{fit} --epochs 1 --lr 1e-9 --out idle"));
    let page = sandbox.read("run/report.html");
    let lead = page.split_once("class=\"tiles\"").unwrap().0;
    for part in [
        "<b>100.0%</b> top-1 on 30",
        "95% interval: 72.2% to 100.0%",
        "largest class",
        "neither overfitting",
        "--folds 5",
    ] {
        assert!(lead.contains(part), "{part}");
    }
    let page = sandbox.read("idle/report.html");
    for part in [
        "beat guessing",
        "Weakest classes",
        "--pretrained",
        "find-lr",
    ] {
        assert!(page.contains(part), "{part}");
    }
}

use std::fmt::Write;
use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::support::{CLASSES, Sandbox, TINY};

fn record(sandbox: &Sandbox, run: &str) -> Value {
    serde_json::from_str(&sandbox.read(&format!("{run}/mistakes.json"))).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// Files images under other classes than their own, which no model can get all right.
fn mislabel(sandbox: &Sandbox) {
    for (from, to) in [
        ("red/0", "blue/7"),
        ("red/1", "green/8"),
        ("blue/0", "red/9"),
    ] {
        let path = |name| sandbox.path(&format!("data/val/{name}.ppm"));
        fs::copy(path(from), path(to)).unwrap();
    }
}

fn between<'a>(page: &'a str, start: &str, end: &str) -> &'a str {
    let (_, rest) = page.split_once(start).expect(start);
    rest.split_once(end).expect(end).0
}

#[test]
fn a_fit_leaves_a_page_with_every_section_which_report_writes_again() {
    let sandbox = Sandbox::new();
    mislabel(&sandbox);
    let stdout = sandbox.ok(&format!("{TINY} --epochs 2 --out run")).stdout;
    assert!(stdout.contains("report.html"), "{stdout}");
    let page = sandbox.read("run/report.html");
    assert_eq!(page.matches("<svg").count(), 3);
    for part in [
        "class=\"matrix",
        "src=\"data:image/png",
        "class=\"verdict\"",
        "smallnet",
    ] {
        assert!(page.contains(part), "{part}");
    }
    fs::remove_file(sandbox.path("run/report.html")).unwrap();
    assert_eq!(sandbox.json("report run run/.")["runs"], 1);
    assert!(sandbox.read("report.html") == page);
    sandbox.ok("report run");
    assert!(sandbox.read("run/report.html") == page);
}

#[test]
fn the_mistakes_are_those_that_the_best_checkpoint_makes_even_among_skipped_images() {
    let sandbox = Sandbox::new();
    mislabel(&sandbox);
    sandbox.write("data/val/blue/00.ppm", "");
    // The worst validation counts as the best, so that the best is not simply the last.
    sandbox.fit("--epochs 4 --out run --on-bad-image skip --monitor val_loss --monitor-mode max");
    let record = record(&sandbox, "run");

    let line = "predict data/val --weights run --on-bad-image skip --json";
    let (mut expected, mut right) = (Vec::new(), [0; 3]);
    for line in sandbox.ok(line).stdout.lines() {
        let answer: Value = serde_json::from_str(line).unwrap();
        let path = answer["path"].as_str().unwrap().to_owned();
        let label = CLASSES.iter().position(|name| path.contains(name)).unwrap();
        let top = list(&answer["top"]);
        let own = top.iter().find(|guess| guess["index"] == label).unwrap();
        match top[0]["index"] == label {
            true => right[label] += 1,
            false => {
                let probability = own["probability"].as_f64().unwrap();
                expected.push((probability, path, json!([label, top[0]["index"]])));
            }
        }
    }
    let class = |i: usize| json!({ "name": CLASSES[i], "images": 3, "right": right[i] });
    assert_eq!(list(&record["classes"]), [0, 1, 2].map(class));

    let mistakes = list(&record["mistakes"]);
    assert!(mistakes.len() == expected.len() && mistakes.len() >= 3);
    let probability = |mistake: &Value| mistake["label_probability"].as_f64().unwrap();
    assert!(mistakes.iter().map(probability).is_sorted());
    for (own, path, pair) in &expected {
        let is_it =
            |mistake: &&Value| *path == format!("data/val/{}", mistake["path"].as_str().unwrap());
        let mistake = mistakes.iter().find(is_it).expect(path);
        assert_eq!(json!([mistake["label"], mistake["guess"]]), *pair);
        assert!((probability(mistake) - own).abs() < 1e-3);

        let count = expected.iter().filter(|other| other.2 == *pair).count();
        assert!(list(&record["confusions"]).contains(&json!([pair[0], pair[1], count])));

        let picture = BASE64_STANDARD.decode(mistake["picture"].as_str().unwrap());
        let picture = image::load_from_memory(&picture.unwrap()).unwrap();
        let original = image::open(sandbox.path(path)).unwrap();
        let tint = |image: image::DynamicImage| {
            let pixels = image.into_rgb8();
            (0..3).max_by_key(|&c| pixels.pixels().map(|p| u32::from(p[c])).sum::<u32>())
        };
        assert_eq!(tint(picture), tint(original), "{path}");
    }
}

#[test]
fn a_resumed_run_has_the_mistakes_of_an_unbroken_one() {
    let sandbox = Sandbox::new();
    mislabel(&sandbox);
    // One of the two has its best validation before the last launch, and one in it or before.
    for mode in ["min", "max"] {
        let options = format!("--epochs 3 --monitor val_loss --monitor-mode {mode}");
        sandbox.fit(&format!("{options} --out whole-{mode}"));
        for limit in ["--max-steps 8", "--max-steps 14", ""] {
            sandbox.fit(&format!("{options} --out {mode} --resume auto {limit}"));
        }
        let whole = record(&sandbox, &format!("whole-{mode}"));
        assert_eq!(record(&sandbox, mode), whole);
    }
    assert_ne!(
        record(&sandbox, "min")["step"],
        record(&sandbox, "max")["step"]
    );
}

#[test]
fn a_run_that_starts_afresh_in_a_folder_drops_the_old_mistakes() {
    let sandbox = Sandbox::new();
    let options = "--epochs 1 --no-checkpoints --out run --resume auto";
    sandbox.fit(options);
    assert_eq!(record(&sandbox, "run")["step"], 6);
    sandbox.fit(&format!("{options} --max-steps 2"));
    let page = sandbox.read("run/report.html");
    assert!(page.contains("No validation") && page.contains("\nsteps\n"));
}

#[test]
fn runs_side_by_side_show_the_settings_that_differ() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 1 --out a/run --lr 0.01");
    sandbox.fit("--epochs 1 --out b/run --lr 0.02 --nesterov");
    let result = sandbox.json("report a/run b/run -o pages/both.html");
    assert_eq!(result, json!({ "path": "pages/both.html", "runs": 2 }));
    let page = sandbox.read("pages/both.html");
    let table = between(&page, "id=\"differing\"", "</table>");
    let cells = table.split(['<', '>']).skip(1).step_by(2);
    let cells: Vec<_> = cells.filter(|cell| !cell.is_empty()).collect();
    let expected = "Run lr nesterov a/run 0.01 false b/run 0.02 true";
    assert_eq!(cells.join(" "), expected);
    assert_eq!(page.matches("<svg").count(), 6);
    assert_eq!(page.matches("class=\"matrix").count(), 2);
}

#[test]
fn a_long_run_gives_a_small_page_and_any_name_stays_text() {
    let sandbox = Sandbox::new();
    let mut text = String::from("epoch,step,lr,train_loss,val_loss,<i>&\n");
    for step in 1..=100_000 {
        let (epoch, loss) = (step / 10, 1.0 / f64::from(step));
        writeln!(text, "{epoch},{step},0.1,{loss},NaN,{}", step % 7).unwrap();
    }
    sandbox.write("run/metrics.csv", text);
    sandbox.write("run/config.yaml", "arch: <i>&\n<i>: 1\n");
    assert_eq!(sandbox.ok("report run").stderr, "");
    let page = sandbox.read("run/report.html");
    assert!(page.len() < 40_000, "{}", page.len());
    assert!(page.contains("log scale") && page.contains("not finite: 100000"));
    assert!(page.contains("<h3>&lt;i&gt;&amp;") && !page.contains("<i>"));
}

#[test]
fn a_damaged_file_costs_only_its_own_section() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 1 --out run");
    let files = ["config.yaml", "metrics.csv", "mistakes.json", "timing.json"];
    let sections = ["All settings", "<svg", "class=\"matrix", "class=\"verdict"];
    for (file, lost) in files.into_iter().zip(sections) {
        let path = format!("run/{file}");
        let whole = sandbox.read(&path);
        sandbox.write(&path, b"{\"\xff\0[");
        let stderr = sandbox.ok("report run").stderr;
        assert!(
            stderr.contains("warning") && stderr.contains(file),
            "{stderr}"
        );
        let page = sandbox.read("run/report.html");
        assert!(between(&page, "class=\"problem\"", "</p>").contains(file));
        for section in sections {
            assert_eq!(page.contains(section), section != lost, "{file} {section}");
        }
        for length in [0, 17, whole.len() / 2, whole.len() - 5] {
            sandbox.write(&path, &whole.as_bytes()[..length]);
            sandbox.ok("report run");
        }
        sandbox.write(&path, whole);
    }

    let good = record(&sandbox, "run");
    for (key, value, cause) in [
        ("version", json!(2), "format 2"),
        ("confusions", json!([[0, 9, 1]]), "does not list"),
    ] {
        let mut changed = good.clone();
        changed[key] = value;
        sandbox.write("run/mistakes.json", changed.to_string());
        assert!(sandbox.ok("report run").stderr.contains(cause), "{cause}");
    }
}

#[test]
fn what_is_no_run_or_no_page_is_refused() {
    let sandbox = Sandbox::new();
    let runs: Vec<_> = (0..17).map(|number| format!("runs/{number}")).collect();
    for run in &runs {
        sandbox.write(&format!("{run}/metrics.csv"), "epoch,step,lr\n");
    }
    sandbox.refuses("report", &["RUN_DIR"]);
    sandbox.refuses("report nowhere", &["cannot open nowhere"]);
    sandbox.refuses("report data", &["data is no run folder", "metrics.csv"]);
    sandbox.refuses("report runs", &["runs is no run folder", "inside it"]);
    sandbox.refuses("report runs/0 -o runs/0/metrics.csv", &["no .html"]);
    sandbox.refuses(&format!("report {}", runs.join(" ")), &["at most 16"]);
    assert_eq!(sandbox.list(""), ["data", "runs"]);
}

#[test]
fn a_report_that_cannot_be_written_only_warns() {
    let sandbox = Sandbox::new();
    sandbox.write("run/report.html/blocked", "");
    sandbox.write("run/report.run.html/blocked", "");
    sandbox.write("run/mistakes.json/blocked", "");
    let stderr = sandbox.ok(&format!("{TINY} --epochs 1 --out run")).stderr;
    assert!(stderr.contains("warning: the report will lack"), "{stderr}");
    assert!(stderr.contains("warning: the run has no new"), "{stderr}");
}

#[test]
fn a_run_that_diverges_still_gets_its_page() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.run(&format!("{TINY} --epochs 9 --lr 1e20 --out run"));
    assert_eq!(outcome.status, Some(1), "{}", outcome.stderr);
    assert!(sandbox.read("run/report.html").contains("<svg"));
}

#[test]
fn a_report_replaces_only_an_earlier_report() {
    let sandbox = Sandbox::new();
    sandbox.write("run/metrics.csv", "epoch,step,lr\n");
    sandbox.write("mine.html", "<p>mine");
    sandbox.refuses("report run -o mine.html", &["would replace mine.html"]);
    assert_eq!(sandbox.read("mine.html"), "<p>mine");
    sandbox.write("page.html", "");
    for _ in 0..2 {
        sandbox.ok("report run -o page.html");
    }
}

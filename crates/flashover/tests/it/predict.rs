use std::fs;

use flashover::classifier::Classifier;
use flashover::data::PixelBatch;
use serde_json::Value;

use crate::support::Sandbox;

fn trained() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 15 -b 7 --lr 0.02 --augment none --monitor val_loss --out run");
    sandbox
}

fn lines(sandbox: &Sandbox, arguments: &str) -> Vec<Value> {
    let stdout = sandbox
        .ok(&format!("predict {arguments} --weights run --json"))
        .stdout;
    let parse = |line| serde_json::from_str(line).unwrap();
    stdout.lines().map(parse).collect()
}

fn paths(lines: &[Value]) -> Vec<String> {
    let paths = lines.iter().map(|line| line["path"].as_str().unwrap());
    paths.map(|path| path.replace('\\', "/")).collect()
}

#[test]
fn predictions_name_the_classes_that_validate_counts() {
    let sandbox = trained();
    let lines = lines(&sandbox, "data/val -b 4");
    let is_right = |line: &&Value| {
        let class = line["top"][0]["class"].as_str().unwrap();
        line["path"].as_str().unwrap().contains(class)
    };
    let top1 = 100.0 * lines.iter().filter(is_right).count() as f64 / 6.0;
    let validated = sandbox.json("validate data --weights run")["top1"].as_f64();
    assert!(
        top1 > 60.0 && (top1 - validated.unwrap()).abs() < 1e-3,
        "{top1}"
    );
    for line in &lines {
        let top = line["top"].as_array().unwrap().iter();
        let shares: Vec<_> = top
            .map(|guess| guess["probability"].as_f64().unwrap())
            .collect();
        assert!(shares.len() == 3 && shares.is_sorted_by(|a, b| a >= b));
        assert!((shares.iter().sum::<f64>() - 1.0).abs() < 1e-6);
        assert!(line.get("logits").is_none());
    }
}

#[test]
fn the_library_predicts_what_the_command_does() {
    let sandbox = trained();
    let line = &lines(&sandbox, "data/test/red/0.ppm --logits --top-k 1")[0];
    let classifier = Classifier::load(sandbox.path("run")).unwrap();
    let prediction = classifier
        .predict(sandbox.path("data/test/red/0.ppm"))
        .unwrap();
    let logits: Vec<f32> = serde_json::from_value(line["logits"].clone()).unwrap();
    assert_eq!(prediction.logits(), logits);
    assert_eq!(line["top"].as_array().unwrap().len(), 1);
    assert_eq!(line["top"][0]["class"], prediction.best().class);

    let error = classifier
        .predict(sandbox.path("run/config.yaml"))
        .unwrap_err();
    assert!(error.to_string().contains("config.yaml"), "{error}");
    let batch = |images, side| {
        let pixels = vec![0; images * side * side * 3];
        let batch = PixelBatch::new(pixels, [images, side, side, 3], vec![0; images]);
        classifier.predict_batch(&batch.unwrap())
    };
    assert_eq!([0, 2].map(|images| batch(images, 8).unwrap().len()), [0, 2]);
    let error = batch(2, 9).unwrap_err();
    assert!(error.to_string().contains("takes 8×8"), "{error}");
    sandbox.strip_metadata("run", "plain.safetensors");
    let error = Classifier::load(sandbox.path("plain.safetensors")).unwrap_err();
    assert!(error.to_string().contains("export --arch"), "{error}");
}

#[test]
fn a_skipped_image_leaves_the_others_their_own_predictions() {
    let sandbox = trained();
    let arguments = "data/val/red/1.ppm data/test -b 2 --logits";
    let whole = lines(&sandbox, arguments);
    let expected = ["val/red/1", "test/blue/0", "test/green/0", "test/red/0"];
    assert_eq!(
        paths(&whole),
        expected.map(|name| format!("data/{name}.ppm"))
    );

    sandbox.write("data/test/blue/broken.jpg", "");
    sandbox.write("data/test/notes.txt", "no image");
    sandbox.refuses("predict data/test --weights run", &["broken.jpg"]);
    let skipping = lines(&sandbox, &format!("{arguments} --on-bad-image skip"));
    assert_eq!(paths(&skipping), paths(&whole));
    for (ours, theirs) in skipping.iter().zip(&whole) {
        assert_eq!(ours["top"][0]["index"], theirs["top"][0]["index"]);
    }
}

#[test]
fn paths_and_classes_stay_text_in_csv() {
    let sandbox = Sandbox::new();
    sandbox.add_classes("odd", &["=1+1", "a,b"], 4);
    sandbox.ok("fit odd -a smallnet --image-size 8 --epochs 1 --out run");
    fs::copy(sandbox.path("odd/a,b/0.ppm"), sandbox.path("@a,b.ppm")).unwrap();
    let stdout = sandbox.ok("predict @a,b.ppm --weights run --csv").stdout;
    let mut reader = csv::Reader::from_reader(stdout.as_bytes());
    let heading = ["path", "rank", "index", "class", "probability"];
    assert_eq!(reader.headers().unwrap(), &heading[..]);
    let mut rows: Vec<_> = reader.records().map(Result::unwrap).collect();
    assert_eq!(
        [&rows[0][0], &rows[0][1], &rows[1][1]],
        ["'@a,b.ppm", "1", "2"]
    );
    rows.sort_by_key(|row| row[2].to_owned());
    assert_eq!([&rows[0][3], &rows[1][3]], ["'=1+1", "a,b"]);
}

#[test]
fn mistakes_are_named() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 1 --out run");
    sandbox.write("broken/only.png", "");
    for (arguments, part) in [
        ("--weights run", "PATH"),
        ("data", "--pretrained"),
        ("absent.jpg --weights run", "absent.jpg"),
        ("run --weights run", "no images"),
        (
            "broken --weights run --on-bad-image skip",
            "none of the 1 images",
        ),
        ("data --weights run --top-k 0", "--top-k"),
        ("data --weights run --logits", "--json"),
        ("data --weights run --csv --json", "--csv"),
    ] {
        sandbox.refuses(&format!("predict {arguments}"), &[part]);
    }
}

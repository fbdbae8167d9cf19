//! All that shapes the pixels travels with the weights, and is the same in every command.

use image::{ImageBuffer, Luma, Rgba, RgbaImage};
use serde_json::{Value, json};

use crate::support::{SMALL, Sandbox};

fn exported(sandbox: &Sandbox, weights: &str) -> Value {
    sandbox.ok(&format!("export {weights} -o model.safetensors"));
    let state = flashover::nn::state::StateDict::read(sandbox.path("model.safetensors")).unwrap();
    state.metadata()["preprocessing"].parse().unwrap()
}

fn logits(sandbox: &Sandbox, line: &str) -> Value {
    sandbox.json(&format!("predict {line} --logits"))["logits"].take()
}

fn write_deep(sandbox: &Sandbox, name: &str, top: u16) {
    sandbox.write(name, "");
    let image = ImageBuffer::from_fn(8, 8, |x, y| Luma([(u32::from(top) * (x + y) / 14) as u16]));
    image.save(sandbox.path(name)).unwrap();
}

#[test]
fn ignoring_exif_travels_with_the_weights() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 1 --ignore-exif --out run");
    sandbox.write(
        "turned.jpg",
        include_bytes!("../../../flashover-data/tests/golden/exact/exif-6.jpg"),
    );
    assert_eq!(exported(&sandbox, "run")["decoding"]["ignore_exif"], true);
    let stored = logits(&sandbox, "turned.jpg --weights run --ignore-exif");
    assert_ne!(
        stored,
        logits(&sandbox, "turned.jpg --weights run --no-ignore-exif")
    );
    for weights in ["run", "model.safetensors"] {
        assert_eq!(
            stored,
            logits(&sandbox, &format!("turned.jpg --weights {weights}"))
        );
    }
    let classifier = flashover::classifier::Classifier::load(sandbox.path("run")).unwrap();
    let prediction = classifier.predict(sandbox.path("turned.jpg")).unwrap();
    assert!((f64::from(prediction.logits()[0]) - stored[0].as_f64().unwrap()).abs() < 1e-5);
}

#[test]
fn one_range_serves_a_data_set_and_stays_with_its_weights() {
    let sandbox = Sandbox::new();
    for index in 0..4 {
        write_deep(&sandbox, &format!("deep/dim/{index}.png"), 200 + index);
        write_deep(&sandbox, &format!("deep/bright/{index}.png"), 4000 + index);
    }
    let stderr = sandbox
        .ok(&format!("fit deep {SMALL} --epochs 1 --out deep-run"))
        .stderr;
    assert!(stderr.contains("0 to 4095"), "{stderr}");
    assert_eq!(
        exported(&sandbox, "deep-run")["decoding"]["value_range"],
        json!([0.0, 4095.0])
    );
    assert_eq!(
        sandbox
            .ok("predict deep/dim --weights model.safetensors")
            .stderr,
        ""
    );

    sandbox.fit("--max-steps 1 --out run");
    let stderr = sandbox.ok("predict deep/dim --weights run").stderr;
    assert!(stderr.contains("0 to 255"), "{stderr}");
}

#[test]
fn strokes_on_nothing_show() {
    let sandbox = Sandbox::new();
    sandbox.fit("--max-steps 1 --out run");
    for (name, level) in [("black.png", 0), ("white.png", 255)] {
        let [drawn, blank] = [255, 0].map(|alpha| {
            let pixel = |x, y| Rgba([level, level, level, if x == y { alpha } else { 0 }]);
            RgbaImage::from_fn(8, 8, pixel)
                .save(sandbox.path(name))
                .unwrap();
            logits(&sandbox, &format!("{name} --weights run"))
        });
        assert_ne!(drawn, blank, "{name}");
    }
}

#[test]
fn foreign_weights_get_one_resize_in_every_command() {
    let sandbox = Sandbox::new();
    sandbox.fit("--max-steps 1 --out run");
    sandbox.strip_metadata("run", "plain.safetensors");
    for size in [32, 100] {
        let options = format!("plain.safetensors -a smallnet --image-size {size}");
        let resize = exported(&sandbox, &options)["resize"].take();
        let loss =
            |more: &str| sandbox.json(&format!("validate data --weights {more}"))["loss"].take();
        assert_eq!(loss(&options), loss("model.safetensors"));
        let config = sandbox.json(&format!("predict data --weights {options} --print-config"));
        assert_eq!(config["resize"], resize);
    }
    let config = sandbox.json("summary --image-size 32 --print-config");
    assert_eq!(config["resize"], 32);
}

#[test]
fn another_size_keeps_the_ratio_of_the_weights_own_resize() {
    let sandbox = Sandbox::new();
    let config = sandbox.json("predict data --pretrained --image-size 128 --print-config");
    assert_eq!(config["resize"], 134);

    sandbox.fit("--max-steps 1 --resize 12 --out run");
    for name in ["a/0", "a/1", "b/0", "b/1"] {
        let name = format!("photos/{name}.png");
        sandbox.write(&name, "");
        let level = name
            .bytes()
            .fold(0u8, |sum, it| sum.wrapping_mul(3).wrapping_add(it));
        RgbaImage::from_pixel(80, 80, Rgba([level; 4]))
            .save(sandbox.path(&name))
            .unwrap();
    }
    sandbox.ok("fit photos --weights run --image-size 16 --max-steps 1 --out tuned");
    assert!(sandbox.read("tuned/config.yaml").contains("\nresize: 24\n"));
}

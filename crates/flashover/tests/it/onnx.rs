//! `export -o model.onnx`. `scripts/check_onnx.py` holds the file against real runtimes.

use std::fs;

use flashover::nn::graph::Onnx;

use crate::support::Sandbox;

#[test]
fn an_onnx_export_names_its_classes_and_replaces_only_an_earlier_one() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 1 --out run");
    for _ in 0..2 {
        sandbox.ok("export run -o models/net.onnx");
    }
    assert!(Onnx::is_export(sandbox.path("models/net.onnx")));
    let bytes = fs::read(sandbox.path("models/net.onnx")).unwrap();
    let text = String::from_utf8_lossy(&bytes);
    for part in [
        r#"["blue","green","red"]"#,
        r#""image_size":8"#,
        "images",
        "logits",
    ] {
        assert!(text.contains(part), "{part}");
    }
    assert!(!text.contains("data_record"));

    sandbox.write("other.onnx", "someone's model");
    sandbox.refuses("export run -o other.onnx", &["would replace"]);
    assert_eq!(sandbox.read("other.onnx"), "someone's model");
}

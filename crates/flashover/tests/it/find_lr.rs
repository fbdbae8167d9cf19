//! `find-lr`.

use std::fs;

use crate::finetune::with_weights;
use crate::support::{SMALL, Sandbox};

#[test]
fn it_draws_a_curve_and_suggests_a_rate_that_learns() {
    let sandbox = Sandbox::new();
    let result = sandbox.json(&format!("find-lr data {SMALL}"));
    let curve = result["curve"].as_array().unwrap();
    assert!(curve.len() > 50 && curve[0]["lr"] == 1e-6);
    assert!(curve.iter().map(|it| it["lr"].as_f64()).is_sorted());
    assert_eq!(sandbox.list(""), ["data", "lr.svg"]);
    let lr = &result["suggestion"];
    assert!(sandbox.read("lr.svg").contains(&format!("suggested: {lr}")));
    let fitted = sandbox.json(&format!("fit data {SMALL} --epochs 15 --lr {lr}"));
    assert_eq!(fitted["best_top1"], 100.0, "{lr}");
}

#[test]
fn it_changes_no_weights_and_replaces_only_its_own_picture() {
    let sandbox = with_weights();
    let before = fs::read(sandbox.path("start.safetensors")).unwrap();
    let line = "find-lr two --weights start.safetensors --lr-steps 10 -b 8";
    for recipe in ["", "--recipe finetune"] {
        assert!(
            sandbox
                .ok(&format!("{line} {recipe}"))
                .stdout
                .contains("lr.svg")
        );
    }
    assert_eq!(fs::read(sandbox.path("start.safetensors")).unwrap(), before);
    sandbox.write("logo.svg", "<svg/>");
    sandbox.refuses(&format!("{line} -o logo.svg"), &["would replace logo.svg"]);
    sandbox.refuses(&format!("{line} --start-lr 20"), &["--end-lr"]);
}

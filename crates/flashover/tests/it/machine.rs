//! Devices and precisions, as far as any machine can test them.

use crate::support::{Sandbox, TINY};

#[test]
fn a_missing_gpu_gives_the_cpu_and_a_warning_unless_that_is_forbidden() {
    let sandbox = Sandbox::new();
    let line = format!("{TINY} --fast-dev-run --device cuda:99");
    let warning = sandbox.ok(&line).stderr;
    let way_out = "help: ";
    assert!(
        warning.contains("warning: computing on the CPU"),
        "{warning}"
    );
    assert!(warning.contains(way_out), "{warning}");
    sandbox.refuses(&format!("{line} --strict-device"), &[way_out]);

    let none = sandbox.ok(&format!("{line} --strict-device --trainer.devices=0"));
    assert!(!none.stderr.contains("warning"), "{}", none.stderr);
}

#[test]
fn the_cpu_is_listed_with_every_precision() {
    let cpu = &Sandbox::new().json("devices")["devices"][0];
    assert_eq!(cpu["name"], "cpu");
    assert_eq!(
        cpu["precisions"],
        serde_json::json!(["32", "bf16-mixed", "16-mixed"])
    );
}

#[test]
fn every_spelling_of_a_precision_is_one_option() {
    let sandbox = Sandbox::new();
    sandbox.write("half.yaml", "fp16: true\n");
    let cases = [
        ("--fp16", "16-mixed"),
        ("--opt-level O2", "16-mixed"),
        ("--trainer.precision=bf16-mixed", "bf16-mixed"),
        ("--config half.yaml", "16-mixed"),
        ("--config half.yaml --precision 32", "32"),
        ("--config half.yaml --no-fp16", "32"),
    ];
    let bench = "bench train -a smallnet --image-size 8 --bench-iterations 1 --device cpu";
    for (options, expected) in cases {
        let result = sandbox.json(&format!("{bench} --bench-warmup 0 {options}"));
        assert_eq!(result["precision"], expected, "{options}");
    }
}

#[test]
fn a_mixed_run_stays_near_the_exact_one_and_resumes_exactly() {
    let sandbox = Sandbox::new();
    let recipe = "--epochs 1 --lr 0.001 --drop-last --device cpu --static-loss-scale 128";
    sandbox.fit(&format!("{recipe} --out exact"));
    for precision in ["bf16-mixed", "16-mixed"] {
        let recipe = format!("{recipe} --precision {precision} --resume auto");
        sandbox.fit(&format!("{recipe} --out {precision}"));
        let [exact, mixed] = ["exact", precision].map(|run| sandbox.each_step(run, "train_loss"));
        let is_near = |(a, b): (&f64, &f64)| a != b && (a - b).abs() < 0.1;
        assert!(
            exact.iter().zip(&mixed).all(is_near),
            "{exact:?} and {mixed:?}"
        );

        let paused = format!("{precision}-paused");
        sandbox.fit(&format!("{recipe} --out {paused} --max-steps 2"));
        sandbox.fit(&format!("{recipe} --out {paused}"));
        sandbox.assert_same_run(&paused, precision);
    }
}

#[test]
fn loss_scales_need_fp16_and_the_dynamic_one_wins() {
    let sandbox = Sandbox::new();
    let forced = "--epochs 1 --max-steps 2 --device cpu --static-loss-scale 1e30";
    let exact = sandbox.ok(&format!("{TINY} {forced}")).stderr;
    assert!(
        exact.contains("no effect without --precision 16-mixed"),
        "{exact}"
    );
    assert_eq!(sandbox.fit(&format!("{forced} --fp16"))["skipped_steps"], 2);

    let skipped = |options| {
        let result = sandbox.fit(&format!("--epochs 4 --device cpu --fp16 {options}"));
        result["skipped_steps"].as_u64().unwrap()
    };
    let dynamic = skipped("--static-loss-scale 1e30 --dynamic-loss-scale");
    assert!(dynamic < 24 && dynamic == skipped(""), "{dynamic}");
}

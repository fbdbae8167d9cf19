//! Lightning's configs and the ImageNet script's options mean what they mean there.

use serde_json::json;

use crate::config::assert_resolves;
use crate::support::{Sandbox, TINY};

#[track_caller]
fn assert_means(sandbox: &Sandbox, config: &str, expected: serde_json::Value) {
    sandbox.write("a.yaml", config);
    assert_resolves(sandbox, "fit data -c a.yaml", expected);
}

#[test]
fn all_that_lightning_prints_is_accepted() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "plain.yaml",
        include_str!("../configs/lightning-defaults.yaml"),
    );
    let stderr = sandbox
        .ok(&format!("{TINY} -c plain.yaml --epochs 1"))
        .stderr;
    assert!(!stderr.contains("warning"), "{stderr}");

    sandbox.write(
        "full.yaml",
        include_str!("../configs/lightning-classes.yaml"),
    );
    let expected = json!({
        "optimizer": "adamw", "lr": 0.1, "betas": [0.8, 0.99], "eps": 1e-6, "weight_decay": 0.01,
        "schedule": "one-cycle", "monitor": "val_loss", "monitor_mode": "min", "early_stopping": 3,
        "ema": 0.999, "profiler": "simple", "default_root_dir": "logs/lightning_logs", "seed": null,
    });
    assert_resolves(&sandbox, "fit data -c full.yaml", expected);
    let result = sandbox.fit("-c full.yaml --epochs 1");
    assert_eq!(result["run_dir"], "logs/lightning_logs/version_0");
}

#[test]
fn a_class_brings_its_own_defaults_below_all_that_is_given() {
    let sandbox = Sandbox::new();
    let adamw = "optimizer:\n  class_path: torch.optim.AdamW\n  init_args:\n    lr: 0.002\n";
    assert_means(
        &sandbox,
        adamw,
        json!({ "lr": 0.002, "weight_decay": 0.01, "schedule": "constant" }),
    );
    let line = "fit data -c a.yaml";
    assert_resolves(
        &sandbox,
        &format!("{line} --wd 0.5"),
        json!({ "weight_decay": 0.5 }),
    );
    let own = json!({ "weight_decay": 1e-4, "schedule": "cosine" });
    assert_resolves(&sandbox, &format!("{line} --optimizer adamw"), own);

    let sgd = json!({ "optimizer": "sgd", "lr": 0.001, "momentum": 0, "weight_decay": 0 });
    assert_means(
        &sandbox,
        "fit:\n  optimizer: {class_path: SGD}\ntest:\n  lr: 5",
        sgd.clone(),
    );
    assert_resolves(&sandbox, "--optimizer torch.optim.SGD", sgd);
    let flags = "--optimizer.class_path=RMSprop --lr_scheduler=StepLR --lr_scheduler.step_size=2 \
                 --trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor=val_loss --strategy ddp";
    let expected = json!({ "lr": 0.01, "schedule": "step", "step_size": 2, "early_stopping": 3 });
    assert_resolves(&sandbox, flags, expected);
}

#[test]
fn schedulers_give_pytorchs_rates() {
    let sandbox = Sandbox::new();
    for (class, arguments, expected) in [
        (
            "ExponentialLR",
            "gamma: 0.5",
            [0.01, 0.005, 0.0025, 0.00125],
        ),
        (
            "MultiStepLR",
            "milestones: [1, 3]",
            [0.01, 0.001, 0.001, 0.0001],
        ),
        (
            "CosineAnnealingLR",
            "T_max: 2, eta_min: 0.002",
            [0.01, 0.006, 0.002, 0.006],
        ),
        (
            "ReduceLROnPlateau",
            "monitor: val_top5, mode: max, patience: 0, factor: 0.5",
            [0.01, 0.01, 0.005, 0.0025],
        ),
    ] {
        let scheduler =
            format!("{{class_path: torch.optim.lr_scheduler.{class}, init_args: {{{arguments}}}}}");
        sandbox.write("a.yaml", format!("lr_scheduler: {scheduler}"));
        sandbox.fit(&format!(
            "-c a.yaml --epochs 4 -b 21 --lr 0.01 --out {class}"
        ));
        let rates = sandbox.each_step(class, "lr");
        let is_close = |(rate, expected): (&f64, f64)| (rate - expected).abs() < 1e-8;
        assert!(
            rates.len() == 4 && rates.iter().zip(expected).all(is_close),
            "{class}: {rates:?}"
        );
    }
}

#[test]
fn callbacks_may_follow_different_metrics() {
    let config = "trainer:\n  min_epochs: 4\n  callbacks:\n\
        \x20 - {class_path: EarlyStopping, init_args: {monitor: val_top5, mode: max, patience: 1}}\n\
        \x20 - {class_path: ModelCheckpoint, init_args: {monitor: val_loss, save_top_k: -1}}\n\
        \x20 - LearningRateMonitor\n";
    let sandbox = Sandbox::new();
    assert_means(
        &sandbox,
        config,
        json!({ "monitor": "val_loss", "stop_monitor": "val_top5" }),
    );
    let result = sandbox.fit("-c a.yaml -b 21 --out run");
    assert!(result["epochs"] == 4 && result["stop_reason"] == "early_stopping");
    assert_eq!(sandbox.list("run/checkpoints").len(), 2 + 4);
}

#[test]
fn the_validation_interval_counts_batches_or_a_share_of_an_epoch() {
    let sandbox = Sandbox::new();
    for (options, expected) in [
        ("0.5", &[3.0, 6.0, 9.0, 12.0][..]),
        ("1.0", &[6.0, 12.0]),
        ("4", &[4.0, 10.0, 12.0]),
        ("8", &[8.0, 12.0]),
        ("4 --accumulate-grad-batches 2", &[2.0, 5.0, 6.0]),
    ] {
        let result = sandbox.fit(&format!(
            "--epochs 2 --trainer.val_check_interval {options}"
        ));
        let rows = sandbox.metrics(result["run_dir"].as_str().unwrap());
        let validated = rows.iter().filter(|row| row.contains_key("val_loss"));
        assert_eq!(
            Vec::from_iter(validated.map(|row| row["step"])),
            expected,
            "{options}"
        );
    }
}

#[test]
fn every_key_that_cannot_be_obeyed_is_named_at_once() {
    let sandbox = Sandbox::new();
    let config = "epocs: 1\nweight_dekay: 0.1\nlr: fast\n\
        optimizer: {class_path: Adam, init_args: {amsgrad: true}}\n\
        trainer: {strategy: fsdp, overfit_batches: 2, logger: {class_path: WandbLogger}, devices: [0, 2]}";
    sandbox.write("a.yaml", config);
    let parts = [
        "epocs",
        "weight_dekay",
        "fast",
        "amsgrad",
        "fsdp",
        "overfit_batches",
        "WandbLogger",
        "consecutive",
    ];
    sandbox.refuses("fit -c a.yaml", &parts);
    sandbox.refuses(
        &format!("{TINY} --trainer.num_nodes 2"),
        &["--num-nodes is 2", "launcher"],
    );
    assert_means(
        &sandbox,
        "trainer: {devices: [2, 3]}",
        json!({ "devices": 2, "gpu": 2 }),
    );
}

#[test]
fn the_imagenet_scripts_batch_is_divided_among_a_hosts_replicas() {
    let sandbox = Sandbox::new();
    let script =
        "--multiprocessing-distributed --world-size 1 --rank 0 --dist-url tcp://127.0.0.1:1";
    sandbox.fit("--epochs 1 --devices 2 --threads 2 -b 4 --out plain");
    sandbox.fit(&format!(
        "--epochs 1 --devices 2 --threads 2 -b 8 {script} --max-steps 1 --out run"
    ));
    sandbox.ok("fit --resume run");
    sandbox.assert_same_run("run", "plain");
    sandbox.refuses(&format!("{TINY} --gpu 7 --strict-device"), &["gpu"]);
}

#[test]
fn an_option_of_another_command_is_refused() {
    Sandbox::new().refuses(
        "test data --lr 0.1 --epochs 3",
        &["test", "--lr", "--epochs"],
    );
}

#[test]
fn a_flag_that_is_only_lightnings_swallows_no_other_word() {
    let sandbox = Sandbox::new();
    let expected = sandbox.json("fit data --no-progress --print-config");
    for line in [
        "--deterministic data --no-progress",
        "data --pin-memory --no-progress",
        "--trainer.benchmark False data --no-progress",
        "--deterministic warn data --no-progress",
        "--reload_dataloaders_every_n_epochs 1 data --no-progress",
    ] {
        let resolved = sandbox.json(&format!("fit {line} --print-config"));
        assert_eq!(resolved, expected, "{line}");
    }
    sandbox.ok("fit data --print-config --deterministic");
    sandbox.refuses("fit --barebones data", &["barebones"]);
    for flag in ["--reload_dataloaders_every_n_epochs", "--strategy"] {
        let line = format!("fit data {flag} --print-config");
        sandbox.refuses(&line, &[flag, "needs a value"]);
    }
}

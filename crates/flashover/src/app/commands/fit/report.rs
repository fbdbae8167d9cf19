//! What `fit` says before and after a run.

use crate::app::report::page_of;
use crate::app::resolve::TrainingImages;
use crate::classifier::ImageClassifier;
use crate::cli::Settings;
use crate::data::{Images, path_text, some_of};
use crate::profile::printable;
use crate::train::{Fitted, StopReason};
use serde_json::{Map, Value, json};

pub const METRICS: [&str; 6] = [
    "train_loss",
    "train_top1",
    "train_top5",
    "val_loss",
    "val_top1",
    "val_top5",
];

pub fn plan(classifier: &ImageClassifier, images: &TrainingImages) -> String {
    let card = classifier.card();
    let counts = card.classes.iter().zip(images.training.class_counts());
    let (kind, remark) = match images.only_shown {
        true => (
            "test",
            "\nthe val_ metrics are the test split's and choose nothing: the run folder stands for its last checkpoint",
        ),
        false => ("validation", ""),
    };
    format!(
        "{} at {} px, {} classes, {} training and {} {kind} images\nclasses: {}{remark}",
        card.architecture,
        card.preprocessing.image_size,
        card.num_classes,
        images.training.len(),
        images.validation.as_ref().map_or(0, Images::len),
        some_of(counts.map(|(name, count)| format!("{} ({count})", printable(name)))),
    )
}

/// What the fine-tuning recipe has come to, with the options that the user gave.
pub fn recipe(settings: &Settings) -> Option<String> {
    let text = |key| settings.read::<String>(key).unwrap_or_default();
    let mut stages = Vec::new();
    if settings.is_on("fit_head") {
        stages.push("the head on frozen features".to_owned());
    }
    if text("epochs") != "0" {
        let [epochs, optimizer, lr, decay, augment] =
            ["epochs", "optimizer", "lr", "layer_decay", "augment"].map(text);
        let statistics = if settings.is_on("freeze_norm_stats") {
            "frozen"
        } else {
            "updated"
        };
        let mean = if settings.is_set("swa") {
            ", weights averaged"
        } else {
            ""
        };
        stages.push(format!(
            "{epochs} epochs of {optimizer} at {lr}, layer decay {decay}, augment {augment}, norm statistics {statistics}{mean}"
        ));
    }
    let balance = if text("class_weights") == "balanced" {
        "; classes balanced"
    } else {
        ""
    };
    (text("recipe") == "finetune")
        .then(|| format!("recipe finetune: {}{balance}", stages.join(", then ")))
}

pub fn as_json(fitted: &Fitted<ImageClassifier>, best_top1: Option<f64>) -> Value {
    let metrics = METRICS.map(|name| (name.into(), json!(fitted.metrics.get(name))));
    json!({
        "run_dir": fitted.run_dir.as_deref().map(path_text),
        "epochs": fitted.epochs,
        "steps": fitted.steps,
        // Only 16-bit floats overflow in a way that skips a step.
        "skipped_steps": fitted.skipped_steps,
        "stop_reason": fitted.stop_reason.name(),
        "best_top1": best_top1,
        "metrics": Map::from_iter(metrics),
    })
}

pub fn as_text(
    fitted: &Fitted<ImageClassifier>,
    (best_top1, best_step): (Option<f64>, Option<u64>),
    is_test: bool,
    processes: usize,
) -> String {
    let (ending, is_paused) = match fitted.stop_reason {
        StopReason::MaxEpochs => ("finished", false),
        StopReason::EarlyStopping => ("stopped early", false),
        _ => ("paused", true),
    };
    let count = |count: u64, what| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    let (epochs, steps) = (
        count(fitted.epochs as u64, "epoch"),
        count(fitted.steps, "step"),
    );
    let mut lines = vec![match fitted.steps {
        0 if !is_paused => "finished fitting the head".into(),
        _ => format!("{ending} after {epochs}, {steps}"),
    }];
    let scored = if is_test {
        "test:      "
    } else {
        "validation:"
    };
    for (stage, label) in [("train", "training:  "), ("val", scored)] {
        let metric = |name| fitted.metrics.get(&format!("{stage}_{name}"));
        if let [Some(loss), Some(top1), Some(top5)] = ["loss", "top1", "top5"].map(metric) {
            lines.push(format!(
                "{label} loss {loss:.4}, top-1 {top1:.2}%, top-5 {top5:.2}%"
            ));
        }
    }
    let whose = match best_step {
        Some(0) if fitted.steps > 0 => {
            ", before the first epoch: the run folder stands for that model"
        }
        _ => "",
    };
    lines.extend(best_top1.map(|top1| format!("best top-1: {top1:.2}%{whose}")));
    if let Some(folder) = &fitted.run_dir {
        lines.push(format!("run folder: {}", folder.display()));
        let page = page_of(folder);
        lines.extend((page.is_file()).then(|| format!("report:     {}", page.display())));
        if is_paused && folder.join("checkpoints/last.safetensors").exists() {
            let mut folder = folder.display().to_string();
            if folder.contains(' ') {
                folder = format!("\"{folder}\"");
            }
            // A checkpoint does not bring back the other processes.
            let command = match processes {
                1 => "flashover fit",
                _ => "the same command, with",
            };
            lines.push(format!(
                "to go on:   {command} --resume auto --out {folder}"
            ));
        }
    }
    lines.join("\n")
}

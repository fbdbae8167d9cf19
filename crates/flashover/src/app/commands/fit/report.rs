//! What `fit` says before and after a run.

use std::path::Path;

use super::Trained;
use crate::app::report::page_of;
use crate::app::resolve::TrainingImages;
use crate::classifier::{ImageClassifier, ModelCard};
use crate::cli::Settings;
use crate::data::{Images, path_text, some_of};
use crate::profile::printable;
use crate::train::StopReason;
use serde_json::{Map, Value, json};

/// Whether the run is over, and not just paused by a limit or a signal.
pub fn has_ended(reason: StopReason) -> bool {
    matches!(reason, StopReason::MaxEpochs | StopReason::EarlyStopping)
}

/// The names of the metrics that a run logs.
pub fn metrics(card: &ModelCard) -> &'static [&'static str] {
    match card.multi_label {
        true => &[
            "train_loss",
            "val_loss",
            "val_map",
            "val_macro_f1",
            "val_micro_f1",
        ],
        false => &[
            "train_loss",
            "train_top1",
            "train_top5",
            "val_loss",
            "val_top1",
            "val_top5",
        ],
    }
}

pub fn plan(classifier: &ImageClassifier, images: &TrainingImages, is_fold: bool) -> String {
    let card = classifier.card();
    let counts = card.classes.iter().zip(images.training.class_counts());
    let noun = if card.multi_label { "tags" } else { "classes" };
    let (kind, remark) = match images.only_shown {
        true if is_fold => ("held-out", ""),
        true => (
            "test",
            "\nthe val_ metrics are the test split's and choose nothing: the run folder stands for its last checkpoint",
        ),
        false => ("validation", ""),
    };
    format!(
        "{} at {} px, {} {noun}, {} training and {} {kind} images\n{noun}: {}{remark}",
        card.architecture,
        card.preprocessing.image_size,
        card.num_classes,
        images.training.len(),
        images.validation.as_ref().map_or(0, Images::len),
        some_of(counts.map(|(name, count)| format!("{} ({count})", printable(name)))),
    )
}

/// A line that describes the fine-tuning recipe, with the user's overrides applied.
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

pub fn as_json(Trained { fitted, best, .. }: &Trained) -> Value {
    let card = fitted.task.card();
    let metrics = metrics(card)
        .iter()
        .map(|&name| (name.into(), json!(fitted.metrics.get(name))));
    let mut object = json!({
        "run_dir": fitted.run_dir.as_deref().map(path_text),
        "epochs": fitted.epochs,
        "steps": fitted.steps,
        // Only 16-bit floats overflow in a way that skips a step.
        "skipped_steps": fitted.skipped_steps,
        "stop_reason": fitted.stop_reason.name(),
        "best_top1": best.filter(|_| !card.multi_label),
        "metrics": Map::from_iter(metrics),
    });
    if card.multi_label {
        object["best_map"] = json!(best);
    }
    object
}

pub fn as_text(
    Trained {
        fitted,
        best,
        images,
        page,
        ..
    }: &Trained,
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
    let scored = if images.only_shown {
        "test:      "
    } else {
        "validation:"
    };
    for (stage, label) in [("train", "training:  "), ("val", scored)] {
        let metric = |name| fitted.metrics.get(&format!("{stage}_{name}"));
        let Some(loss) = metric("loss") else { continue };
        let scores = [
            ("top1", "top-1"),
            ("top5", "top-5"),
            ("map", "mAP"),
            ("macro_f1", "macro F1"),
            ("micro_f1", "micro F1"),
        ];
        let scores = scores
            .iter()
            .filter_map(|(key, name)| Some(format!(", {name} {:.2}%", metric(key)?)));
        lines.push(format!(
            "{label} loss {loss:.4}{}",
            String::from_iter(scores)
        ));
    }
    let validation = page.validation();
    let whose = match &validation {
        Some(it) if it.step == 0 && fitted.steps > 0 => {
            ", before the first epoch: the run folder stands for that model"
        }
        _ => "",
    };
    let name = if fitted.task.card().multi_label {
        "mAP"
    } else {
        "top-1"
    };
    lines.extend(best.map(|best| format!("best {name}: {best:.2}%{whose}")));
    if let Some(validation) = validation {
        let (score, [low, high]) = validation.score();
        lines.push(format!(
            "the run's model has {score:.1}% on {} images; 95% interval: {low:.1}% to {high:.1}%",
            validation.images()
        ));
    }
    if let Some(folder) = &fitted.run_dir {
        let resumes = is_paused && folder.join("checkpoints/last.safetensors").exists();
        lines.extend(location_lines(folder, resumes, processes));
    }
    lines.join("\n")
}

/// The last lines of a result: where its files are, and how it `resumes` if it does.
pub fn location_lines(folder: &Path, resumes: bool, processes: usize) -> Vec<String> {
    let mut lines = vec![format!("run folder: {}", folder.display())];
    let page = page_of(folder);
    lines.extend((page.is_file()).then(|| format!("report:     {}", page.display())));
    if resumes {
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
    lines
}

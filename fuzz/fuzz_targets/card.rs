//! What describes a model beside its weights. The first byte chooses among a hub model's configs,
//! an export's metadata with a `folds.json`, and a file of classes. Zero bytes part the files.
#![no_main]

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use flashover::burn::tensor::{Device, Tensor, TensorData};
use flashover::classifier::{HubModel, ModelCard, Weights};
use flashover::nn::state::StateDict;
use flashover::train::{Result, is_bad_input};
use flashover_fuzz::write_parts;
use serde_json::Value;

fn hub_model(folder: &Path, files: &[u8]) -> Result<()> {
    write_parts(folder, &["config.json", "preprocessor_config.json"], files);
    try_model(HubModel::open(folder.to_str().unwrap())?.card())
}

fn export(folder: &Path, files: &[u8]) -> Result<()> {
    write_parts(folder, &["metadata.json", "folds.json"], files);
    let metadata = fs::read(folder.join("metadata.json")).unwrap_or_default();
    let mut state = StateDict::default();
    state.insert("weight", TensorData::from([1.0f32]));
    *state.metadata_mut() = serde_json::from_slice(&metadata).unwrap_or_default();
    for run in ["", "fold_0", "fold_1"] {
        let checkpoints = folder.join(run).join("checkpoints");
        fs::create_dir_all(&checkpoints).unwrap();
        state.write(checkpoints.join("last.safetensors")).unwrap();
    }
    Weights::read(folder)?.card().map_or(Ok(()), try_model)
}

/// Builds and runs the model of a hub's config, if that takes no time.
fn try_model(card: &ModelCard) -> Result<()> {
    let architecture = card.find_architecture()?;
    card.preprocessing.transforms().evaluation();
    if architecture.config().is_some_and(is_tiny) {
        let (device, side) = (Device::flex(), architecture.next_size(8));
        let images = Tensor::zeros([1, side, side, 3], &device);
        assert_eq!(
            architecture.build(2, &device).forward(images).dims(),
            [1, 2]
        );
    }
    Ok(())
}

fn is_tiny(config: &Value) -> bool {
    fn is_small(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().all(is_small),
            other => other.as_f64().is_some_and(|size| size <= 8.0),
        }
    }
    let sizes = match config["model_type"].as_str() {
        _ if config.get("architecture").is_some() => return false,
        Some("resnet") => "embedding_size hidden_sizes depths",
        Some("vit") => "hidden_size num_hidden_layers image_size intermediate_size",
        _ => "hidden_size num_hidden_layers image_size mlp_ratio",
    };
    sizes.split(' ').all(|key| is_small(&config[key]))
}

/// The command reads the classes, and then stops for want of weights.
fn classes(folder: &Path, file: &[u8]) {
    let path = folder.join("classes.txt");
    fs::write(&path, file).unwrap();
    let [folder, path] = [folder, &path].map(|it| it.to_str().unwrap());
    let status = flashover::run_image_commands(["predict", folder, "--classes", path]);
    assert_eq!(status, ExitCode::from(2));
}

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, most: usize, seed: u32| {
    flashover_fuzz::mutate_text(data, len, most, seed)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let folder = flashover_fuzz::scratch();
    let outcome = match input {
        [b'h', files @ ..] => hub_model(folder, files),
        [b'e', files @ ..] => export(folder, files),
        [b'c', file @ ..] => return classes(folder, file),
        _ => return,
    };
    if let Err(error) = outcome {
        assert!(is_bad_input(&error), "{error:#}");
    }
});

//! Files of weights: safetensors with a checkpoint's or an export's metadata, and PyTorch's.
#![no_main]

use flashover::classifier::Weights;
use flashover::models::Architecture;
use flashover::train::is_bad_input;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let path = flashover_fuzz::scratch().join("weights");
    std::fs::write(&path, file).unwrap();
    let architecture = Architecture::find("smallnet").unwrap();
    let classes = Weights::read(path).and_then(|weights| {
        weights.class_order();
        weights.num_classes(&architecture)
    });
    if let Err(error) = classes {
        assert!(is_bad_input(&error), "{error:#}");
    }
});

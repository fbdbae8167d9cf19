//! The settings that suit the built-in data set. Each key is an option of `fit`.

use serde_json::{Value, json};

pub fn settings() -> Value {
    json!({
        "arch": "smallnet",
        "image_size": 28,
        "mean": [0.286],
        "std": [0.353],
        "augment": "none",
        "batch_size": 64,
        "epochs": 6,
        "optimizer": "sgd",
        "lr": 0.05,
        "nesterov": true,
        "weight_decay": 5e-4,
        "schedule": "one-cycle",
        "print_freq": 50,
    })
}

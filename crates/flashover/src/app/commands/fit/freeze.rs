//! `--freeze`.

use crate::classifier::ImageClassifier;
use crate::cli::UsageError;
use crate::nn::state::{Pattern, freeze_matching, parameter_names};
use crate::train::Result;

pub fn apply(mut classifier: ImageClassifier, patterns: &[String]) -> Result<ImageClassifier> {
    let names = parameter_names(&classifier);
    let mut trainable = names.clone();
    for text in patterns {
        let is_backbone = text == "backbone";
        let heads = format!("{{{}}}", classifier.heads().join(","));
        let pattern = Pattern::new(if is_backbone { &heads } else { text })?;
        let is_frozen = |name: &str| pattern.matches(name) != is_backbone;
        if !names.iter().any(|name| is_frozen(name)) {
            let mut layers: Vec<_> = names.iter().filter_map(|n| n.split('.').next()).collect();
            layers.dedup();
            let error = UsageError::new(format!("--freeze {text} matches no parameter"));
            let help = format!("their names begin with {}", layers.join(", "));
            return Err(error.help(help).into());
        }
        trainable.retain(|name| !is_frozen(name));
        classifier = freeze_matching(classifier, is_frozen);
    }
    if trainable.is_empty() {
        let error = UsageError::new("--freeze leaves no parameter to train");
        return Err(error.help("--freeze backbone trains the head alone").into());
    }
    Ok(classifier)
}

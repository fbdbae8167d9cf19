//! Evaluating a model on some images, and formatting the scores.

use std::mem;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::callbacks;
use crate::classifier::{Answer, ImageClassifier, Kind, Scores};
use crate::data::{Loader, PixelBatch, Split};
use crate::profile::printable;
use crate::train::{Evaluation, Event, Result, TrainerBuilder};

/// With more classes than this, the text lists only the weakest.
const LISTED: usize = 20;

/// Validates, or tests if that is the `split`. Every rank gets the answers of all.
pub fn answers(
    trainer: TrainerBuilder,
    classifier: &ImageClassifier,
    loader: Loader<PixelBatch>,
    split: Split,
) -> Result<(Evaluation, Vec<Answer>)> {
    let answers = Arc::new(Mutex::new(Vec::new()));
    let gathered = answers.clone();
    let gather = callbacks::from_fn(move |event, context| {
        if event == Event::EvaluationEnd {
            let all = Answer::gather(context.evaluation_outputs(), context)?;
            *gathered.lock().expect("one thread gathers") = all;
        }
        Ok(())
    });
    let mut trainer = trainer.callback(gather).sample_unit("img").build()?;
    let evaluation = match split {
        Split::Test => trainer.test(classifier, loader)?,
        _ => trainer.validate(classifier, loader)?,
    };
    let answers = mem::take(&mut *answers.lock().expect("one thread gathers"));
    Ok((evaluation, answers))
}

/// Adds `scores` to the JSON `object`. A key that it has already stays as it is.
pub fn with_scores(mut object: Value, scores: &Scores) -> Result<Value> {
    if let (Some(object), Value::Object(scores)) =
        (object.as_object_mut(), serde_json::to_value(scores)?)
    {
        scores
            .into_iter()
            .for_each(|(key, value)| _ = object.entry(key).or_insert(value));
    }
    Ok(object)
}

/// The lines below that of the main score.
pub fn details(scores: &Scores) -> String {
    let (name, _, [low, high]) = scores.headline();
    let are_tags = matches!(scores.kind, Kind::Tags { .. });
    let mut classes = Vec::from_iter(scores.classes.iter().filter(|it| it.count > 0));
    let heading = match (classes.len() > LISTED, are_tags) {
        (false, false) => "class",
        (false, true) => "tag",
        (true, false) => "weakest classes",
        (true, true) => "weakest tags",
    };
    if classes.len() > LISTED {
        classes.sort_by(|a, b| a.recall.total_cmp(&b.recall));
    }
    let mut lines = vec![
        format!("95% interval of {name}: {low:.1}% to {high:.1}%"),
        scores.others(),
        format!("  images  precision  recall  {heading}"),
    ];
    lines.extend(classes.iter().take(LISTED).map(|it| {
        let name = printable(&it.name);
        format!(
            "{:>8} {:>9.1}% {:>6.1}%  {name}",
            it.count, it.precision, it.recall
        )
    }));
    lines.join("\n")
}

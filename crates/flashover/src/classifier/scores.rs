//! The scores of an evaluation, as scikit-learn defines them, in percent.

use std::collections::HashMap;

use flashover_data::rand::{RngExt, SeedableRng};
use flashover_data::{Images, SampleRng};
use serde::Serialize;

use super::{Answer, ModelCard};

/// The z-score of a two-sided 95% interval.
const Z: f64 = 1.959963984540054;
const RESAMPLES: usize = 200;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct ClassScore {
    pub name: String,
    /// The support: how many images have the class.
    pub count: usize,
    /// Each is 0 where it would be 0/0.
    pub precision: f64,
    pub recall: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub average_precision: Option<f64>,
    /// Predicted positives, and true positives.
    #[serde(skip)]
    pub guessed: usize,
    #[serde(skip)]
    pub right: usize,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Scores {
    #[serde(flatten)]
    pub kind: Kind,
    /// The mean over the classes that some image has or was given.
    pub macro_f1: f64,
    pub classes: Vec<ClassScore>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Kind {
    Classes {
        top1: f64,
        top1_interval: [f64; 2],
        balanced_top1: f64,
        /// For two classes. It is NaN if the images lack one.
        #[serde(skip_serializing_if = "Option::is_none")]
        roc_auc: Option<f64>,
    },
    Tags {
        map: f64,
        map_interval: [f64; 2],
        micro_f1: f64,
    },
}

fn percent(part: usize, whole: usize) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

pub(crate) fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), it| (sum + it, count + 1.0));
    sum / count
}

impl Scores {
    /// Those of `answers` about `images`, whose groups widen the interval.
    pub fn of(answers: &[Answer], card: &ModelCard, images: &Images) -> Self {
        let groups = images.groups().map(Vec::from_iter);
        Self::with_groups(answers, card, groups.as_deref(), RESAMPLES)
    }

    /// Leaves out mAP's confidence interval, whose bootstrap takes far longer than the rest.
    pub fn without_bootstrap(answers: &[Answer], card: &ModelCard) -> Self {
        Self::with_groups(answers, card, None, 0)
    }

    fn with_groups(
        answers: &[Answer],
        card: &ModelCard,
        groups: Option<&[u32]>,
        resamples: usize,
    ) -> Self {
        // For each class: its support, its predicted positives and its true positives.
        let mut counts = vec![[0; 3]; card.num_classes];
        for answer in answers {
            answer.classes.iter().for_each(|&it| counts[it][0] += 1);
            for guess in answer.guesses(card.multi_label) {
                counts[guess][1] += 1;
                counts[guess][2] += usize::from(answer.has(guess));
            }
        }
        // A head may have logits beyond its named classes.
        let last_guess = counts.iter().rposition(|it| it[0] + it[1] > 0);
        counts.truncate(card.classes.len().max(last_guess.map_or(0, |it| it + 1)));
        let class = |(index, &[count, guessed, right]): (usize, &[usize; 3])| ClassScore {
            name: card.class_name(index),
            count,
            precision: percent(right, guessed),
            recall: percent(right, count),
            average_precision: None,
            guessed,
            right,
        };
        let mut classes: Vec<_> = counts.iter().enumerate().map(class).collect();
        let f1 = |&[count, guessed, right]: &[usize; 3]| percent(2 * right, count + guessed);
        let sums = [0, 1, 2].map(|kind| counts.iter().map(|it| it[kind]).sum());
        let clusters = clusters(answers, groups);

        let kind = if card.multi_label {
            let present = (0..classes.len()).filter(|&tag| classes[tag].count > 0);
            let rankings = Vec::from_iter(
                present.map(|tag| (tag, Ranking::of(answers, tag, |it| it.logits[tag]))),
            );
            for (tag, ranking) in &rankings {
                classes[*tag].average_precision = ranking.average_precision(|_| 1.0);
            }
            Kind::Tags {
                map: mean(classes.iter().filter_map(|it| it.average_precision)),
                map_interval: bootstrap(&rankings, &clusters, resamples),
                micro_f1: f1(&sums),
            }
        } else {
            let margin = |it: &Answer| it.logits[1] - it.logits[0];
            let present = classes.iter().filter(|it| it.count > 0);
            Kind::Classes {
                top1: percent(sums[2], answers.len()),
                top1_interval: interval(answers, &clusters),
                balanced_top1: mean(present.map(|it| it.recall)),
                roc_auc: (card.num_classes == 2).then(|| Ranking::of(answers, 1, margin).roc_auc()),
            }
        };
        Self {
            kind,
            macro_f1: mean(counts.iter().filter(|it| it[0] + it[1] > 0).map(f1)),
            classes,
        }
    }

    /// The main score's name, its value and its interval.
    pub fn headline(&self) -> (&'static str, f64, [f64; 2]) {
        match self.kind {
            Kind::Classes {
                top1,
                top1_interval,
                ..
            } => ("top-1", top1, top1_interval),
            Kind::Tags {
                map, map_interval, ..
            } => ("mAP", map, map_interval),
        }
    }

    /// The scores beside the main one, for people.
    pub fn others(&self) -> String {
        let macro_f1 = format!("macro F1 {:.2}%", self.macro_f1);
        match self.kind {
            Kind::Tags { micro_f1, .. } => format!("{macro_f1}, micro F1 {micro_f1:.2}%"),
            Kind::Classes {
                balanced_top1,
                roc_auc,
                ..
            } => {
                let auc = roc_auc.filter(|it| it.is_finite());
                let auc = auc.map_or(String::new(), |it| format!(", ROC AUC {it:.2}%"));
                format!("balanced top-1 {balanced_top1:.2}%, {macro_f1}{auc}")
            }
        }
    }
}

/// Each answer's group, numbered from 0. Without groups, each is alone in one.
fn clusters(answers: &[Answer], groups: Option<&[u32]>) -> Vec<usize> {
    let Some(groups) = groups else {
        return (0..answers.len()).collect();
    };
    let mut numbers = HashMap::new();
    let number = |answer: &Answer| {
        let next = numbers.len();
        *numbers.entry(groups[answer.index]).or_insert(next)
    };
    answers.iter().map(number).collect()
}

fn cluster_count(clusters: &[usize]) -> usize {
    clusters.iter().max().map_or(0, |last| last + 1)
}

/// Wilson's 95% interval for a `share` of so many independent `trials`.
pub(crate) fn wilson(share: f64, trials: f64) -> [f64; 2] {
    let half_width = Z * (share * (1.0 - share) * trials + Z * Z / 4.0).sqrt();
    let centre = share * trials + Z * Z / 2.0;
    let [low, high] = [centre - half_width, centre + half_width].map(|it| it / (trials + Z * Z));
    [
        100.0 * low.clamp(0.0, share),
        100.0 * high.clamp(share, 1.0),
    ]
}

/// The images of a group tend to be right or wrong together, so they count as fewer trials: as
/// many as would give the variance that the groups show (Kish's effective sample size).
fn interval(answers: &[Answer], clusters: &[usize]) -> [f64; 2] {
    let is_right = |it: &Answer| f64::from(it.guess.is_some_and(|guess| it.has(guess)));
    let (images, groups) = (answers.len() as f64, cluster_count(clusters) as f64);
    let share = answers.iter().map(is_right).sum::<f64>() / images.max(1.0);
    let mut errors = vec![0.0; cluster_count(clusters)];
    for (answer, &cluster) in answers.iter().zip(clusters) {
        errors[cluster] += (is_right(answer) - share) / images;
    }
    let variance = errors.iter().map(|it| it * it).sum::<f64>() * groups / (groups - 1.0);
    // It is 0/0 where all are right, and then only the groups count.
    let trials = (share * (1.0 - share) / variance).max(groups).min(images);
    wilson(share, trials)
}

/// The 95% percentile interval of mAP, from resampling whole groups with replacement.
fn bootstrap(rankings: &[(usize, Ranking)], clusters: &[usize], resamples: usize) -> [f64; 2] {
    let (mut rng, count) = (SampleRng::seed_from_u64(0), cluster_count(clusters));
    let maps = (0..resamples).map(|_| {
        let mut draws = vec![0.0; count];
        (0..count).for_each(|_| draws[rng.random_range(0..count)] += 1.0);
        let weight = |answer: usize| draws[clusters[answer]];
        mean(
            rankings
                .iter()
                .filter_map(|it| it.1.average_precision(weight)),
        )
    });
    let mut maps: Vec<_> = maps.filter(|it| it.is_finite()).collect();
    maps.sort_by(f64::total_cmp);
    let tail = maps.len() / 40;
    [maps.get(tail), maps.iter().nth_back(tail)].map(|it| it.copied().unwrap_or(f64::NAN))
}

/// Each answer's score for a class, its place, and whether it has the class: the highest first.
struct Ranking(Vec<(f32, u32, bool)>);

impl Ranking {
    fn of(answers: &[Answer], class: usize, score: impl Fn(&Answer) -> f32) -> Self {
        // NaN ranks last.
        let row = |(answer, place)| {
            (
                score(answer).max(f32::MIN),
                place,
                Answer::has(answer, class),
            )
        };
        let mut rows: Vec<_> = answers.iter().zip(0..).map(row).collect();
        rows.sort_by(|a, b| b.0.total_cmp(&a.0));
        Self(rows)
    }

    /// For each threshold, the total weight of the positives and of the negatives with that score.
    fn thresholds(&self, weight: impl Fn(usize) -> f64) -> impl Iterator<Item = [f64; 2]> {
        self.0.chunk_by(|a, b| a.0 == b.0).map(move |tied| {
            let mut sums = [0.0; 2];
            (tied.iter())
                .for_each(|&(_, place, has)| sums[usize::from(!has)] += weight(place as usize));
            sums
        })
    }

    fn average_precision(&self, weight: impl Fn(usize) -> f64) -> Option<f64> {
        let (mut found, mut passed, mut sum) = (0.0, 0.0, 0.0);
        for [with, without] in self.thresholds(weight) {
            (found, passed) = (found + with, passed + with + without);
            if with > 0.0 {
                sum += with * found / passed;
            }
        }
        (found > 0.0).then(|| 100.0 * sum / found)
    }

    fn roc_auc(&self) -> f64 {
        let (mut found, mut others, mut pairs) = (0.0, 0.0, 0.0);
        for [with, without] in self.thresholds(|_| 1.0) {
            pairs += without * (found + with / 2.0);
            (found, others) = (found + with, others + without);
        }
        100.0 * pairs / (found * others)
    }
}

#[cfg(test)]
mod tests {
    use flashover_models::Architecture;
    use serde_json::Value;

    use super::*;

    fn card(classes: usize, multi_label: bool) -> ModelCard {
        let mut card = ModelCard::new(&Architecture::find("smallnet").unwrap(), classes);
        card.classes = (0..classes).map(|it| it.to_string()).collect();
        ModelCard {
            multi_label,
            ..card
        }
    }

    fn answer(index: usize, classes: Vec<usize>, logits: Vec<f32>) -> Answer {
        let largest = logits.iter().copied().fold(f32::MIN, f32::max);
        let guess = logits.iter().position(|&it| it == largest);
        Answer {
            index,
            classes,
            guess,
            logits,
            ..Answer::default()
        }
    }

    #[track_caller]
    fn assert_holds(found: &Value, expected: &Value) {
        match expected {
            Value::Object(all) => all
                .iter()
                .for_each(|(key, it)| assert_holds(&found[key], it)),
            Value::Array(all) => {
                (all.iter().enumerate()).for_each(|(at, it)| assert_holds(&found[at], it))
            }
            _ => {
                let error = found.as_f64().unwrap() - expected.as_f64().unwrap();
                assert!(error.abs() < 1e-9, "{found} is not {expected}");
            }
        }
    }

    #[test]
    fn scores_are_those_of_scikit_learn_and_scipy() {
        let cases: Vec<Value> =
            serde_json::from_str(include_str!("../../tests/golden/scores.json")).unwrap();
        assert!(cases.len() > 5);
        for case in cases {
            let classes: Vec<Vec<usize>> = serde_json::from_value(case["classes"].clone()).unwrap();
            let logits: Vec<Vec<f32>> = serde_json::from_value(case["logits"].clone()).unwrap();
            let card = card(logits[0].len(), case["multi_label"] == true);
            let rows = classes.into_iter().zip(logits).enumerate();
            let answers =
                Vec::from_iter(rows.map(|(at, (classes, logits))| answer(at, classes, logits)));
            let scores = Scores::with_groups(&answers, &card, None, RESAMPLES);
            let (_, score, [low, high]) = scores.headline();
            assert!(low <= score && score <= high && low < high);
            assert_holds(&serde_json::to_value(scores).unwrap(), &case["expected"]);
        }
    }

    #[test]
    fn images_that_are_right_or_wrong_with_their_group_count_as_one() {
        let answers = Vec::from_iter(
            (0..200).map(|at| answer(at, vec![usize::from(at < 40)], vec![1.0, 0.0])),
        );
        let interval = |group: fn(u32) -> u32| {
            let groups = Vec::from_iter((0..200).map(group));
            Scores::with_groups(&answers, &card(2, false), Some(&groups), 0)
                .headline()
                .2
        };
        assert_eq!(interval(|at| at / 20), wilson(0.8, 10.0));
        assert_eq!(interval(|at| at % 10), wilson(0.8, 200.0));
    }

    #[test]
    fn the_interval_of_map_mostly_holds_the_score_of_all_images() {
        let mut rng = SampleRng::seed_from_u64(1);
        let mut draw = |count: usize| {
            let answers = (0..count).map(|index| {
                let tags = Vec::from_iter((0..3).filter(|_| rng.random_bool(0.4)));
                let logit = |tag| rng.random::<f32>() + 0.5 * f32::from(tags.contains(&tag));
                let logits = (0..3).map(logit).collect();
                answer(index, tags, logits)
            });
            let resamples = if count > 1000 { 0 } else { RESAMPLES };
            Scores::with_groups(&Vec::from_iter(answers), &card(3, true), None, resamples)
                .headline()
        };
        let truth = draw(100_000).1;
        let hits = (0..100)
            .map(|_| draw(100).2)
            .filter(|it| it[0] <= truth && truth <= it[1]);
        assert!((88..100).contains(&hits.count()));
    }
}

//! `devices --check`.

use std::process::ExitCode;

use serde_json::{Map, json};

use crate::burn::tensor::Device;
use crate::classifier::{ImageClassifier, ModelCard};
use crate::cli::{UsageError, note, print};
use crate::models::Architecture;
use crate::nn::device::check::{self, Finding};
use crate::nn::device::{Choice, cuda};
use crate::nn::precision::Precision;
use crate::nn::random;
use crate::train::{Result, bad_input};

/// Between them they have plain and depthwise convolutions, gates, and both common norms.
const MODELS: [&str; 2] = ["resnet18", "mobilenet_v3_small"];
const IMAGE_SIZE: usize = 64;

pub fn run(choice: Choice, as_json: bool) -> Result<ExitCode> {
    let Some(adapter) = choice.find()? else {
        let error = UsageError::new("there is no GPU to check");
        return Err(error.help("name one with --device").into());
    };
    let (description, device) = (adapter.describe()?, adapter.open()?);
    let mut facts = vec![
        ("Flashover", env!("CARGO_PKG_VERSION").to_owned()),
        (
            "System",
            format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
        ),
        ("Device", format!("{adapter}, {}", description.model)),
    ];
    if let Some(card) = cuda::current() {
        let properties = card.backend().properties();
        let [major, minor] = [properties.capability / 10, properties.capability % 10];
        facts.push(("Capability", format!("{major}.{minor}")));
        facts.extend(properties.versions.iter().cloned());
    }
    let mut columns = Vec::new();
    for &precision in &description.precisions {
        note(format!("checking {}", precision.name()));
        columns.push((precision.name(), findings(&device, precision)?));
    }
    let all = || {
        columns
            .iter()
            .flat_map(|(name, all)| all.iter().map(move |it| (name, it)))
    };
    let failed: Vec<_> = all().filter(|(_, it)| !it.passes()).collect();
    if as_json {
        let facts = facts
            .iter()
            .map(|(name, it)| (name.to_lowercase(), json!(it)));
        let cases = columns
            .iter()
            .map(|(name, all)| ((*name).into(), json!(all)));
        let (facts, cases) = (Map::from_iter(facts), Map::from_iter(cases));
        print(json!({ "passed": failed.is_empty(), "machine": facts, "precisions": cases }))?;
    } else {
        (facts.iter()).try_for_each(|(name, fact)| print(format!("{name:12}{fact}")))?;
        print_table(&columns)?;
        (failed.iter()).try_for_each(|(name, it)| print(format!("in {name}, {it}")))?;
        print(format!(
            "{} of {} agree with the CPU",
            all().count() - failed.len(),
            all().count()
        ))?;
    }
    Ok(ExitCode::from(u8::from(!failed.is_empty())))
}

fn findings(device: &Device, precision: Precision) -> Result<Vec<Finding>> {
    let mut findings = check::operations(device, precision);
    for name in MODELS {
        random::seed(0);
        let mut card = ModelCard::new(&Architecture::find(name).map_err(bad_input)?, 10);
        (card.preprocessing.image_size, card.preprocessing.resize) = (IMAGE_SIZE, IMAGE_SIZE);
        let classifier = ImageClassifier::new(card, &Device::flex())?;
        findings.extend(classifier.compare_with_cpu((device, precision), true));
    }
    Ok(findings)
}

/// Each cell is the relative error against the CPU's result.
fn print_table(columns: &[(&str, Vec<Finding>)]) -> Result<()> {
    let line = |first: &str, cells: &mut dyn Iterator<Item = String>| {
        let cells: String = cells.map(|cell| format!("{cell:>16}")).collect();
        print(format!("{first:40}{cells}"))
    };
    print("")?;
    line(
        "Distance from the CPU",
        &mut columns.iter().map(|it| it.0.into()),
    )?;
    let cell = |it: &Finding| {
        format!(
            "{}{:.1e}",
            if it.passes() { "" } else { "WRONG " },
            it.error
        )
    };
    for (row, finding) in columns[0].1.iter().enumerate() {
        line(
            &finding.case,
            &mut columns.iter().map(|it| cell(&it.1[row])),
        )?;
    }
    Ok(print("")?)
}

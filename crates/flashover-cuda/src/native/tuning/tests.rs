use std::fs;
use std::path::Path;

use super::*;
use crate::backend::Properties;
use crate::node::{Product, Type, Work};

/// A plan that is known by its workspace.
struct Fake(usize);

impl Plan for Fake {
    fn workspace(&self) -> usize {
        self.0
    }

    unsafe fn run(&self, _: &[Address], _: Address, _: CUstream) -> Result<()> {
        Err(Error::Failed("there is no card".into()))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Regular,
    Compiled,
    Fallback,
    Unsupported,
}
use Kind::*;

fn product(bias: bool) -> Node {
    let product = Product {
        batch: 1,
        rows: 8,
        depth: 8,
        columns: 8,
        transposed: [false; 2],
        bias,
        output: Type::F32,
    };
    Node {
        work: Work::Product(product),
        dtype: Type::F32,
    }
}

fn cache(folder: &Path, model: &str, cudnn: &str) -> Cache {
    let card = Properties {
        model: model.into(),
        uuid: [0; 16],
        memory: 0,
        capability: 90,
        bandwidth: 0,
        versions: vec![("cuDNN", cudnn.into())],
    };
    Cache::new(folder, &card)
}

fn offer(all: &[(Kind, usize)]) -> Result<Offer> {
    let candidates = all.iter().map(|&(kind, workspace)| Candidate {
        is_fallback: kind == Fallback,
        is_compiled: kind == Compiled,
        build: Box::new(move || match kind {
            Unsupported => Err(Error::Failed("too odd".into())),
            _ => Ok(Box::new(Fake(workspace))),
        }),
    });
    Ok(Offer {
        candidates: candidates.collect(),
        refusal: None,
    })
}

/// The chosen workspace, and those that were timed. More workspace is faster, but 404 bytes
/// cannot be allocated and a plan with 500 does not launch.
fn tune(cache: Option<&Cache>, all: &[(Kind, usize)]) -> (Result<usize>, Vec<usize>) {
    let mut timed = Vec::new();
    let time = |plan: &dyn Plan| {
        timed.push(plan.workspace());
        Ok(match plan.workspace() {
            404 => Err(Error::OutOfMemory),
            500 => Err(Error::Failed("no launch".into())),
            bytes => Ok(1.0 / bytes as f64),
        })
    };
    let chosen = choose(&product(false), cache, || offer(all), time).map(|chosen| {
        let (plan, engine) = chosen.unwrap();
        assert_eq!(
            (engine.workspace, engine.seconds),
            (plan.workspace(), 1.0 / plan.workspace() as f64)
        );
        engine.workspace
    });
    (chosen, timed)
}

const TWO: [(Kind, usize); 2] = [(Regular, 1), (Regular, 2)];

#[test]
fn the_fastest_plan_that_builds_fits_and_runs_is_chosen() {
    let all = [
        (Unsupported, 9),
        (Regular, 1),
        (Regular, 404),
        (Regular, 4),
        (Regular, 500),
        (Regular, 2 << 30),
        (Regular, 2),
    ];
    assert_eq!(tune(None, &all), (Ok(4), vec![1, 404, 4, 500, 2]));
}

#[test]
fn only_the_first_few_are_timed_and_fewer_are_compiled() {
    let all: Vec<_> = (1..20)
        .map(|it| (if it < 6 { Compiled } else { Regular }, it))
        .collect();
    assert_eq!(tune(None, &all), (Ok(10), vec![1, 2, 3, 6, 7, 8, 9, 10]));
}

#[test]
fn fallbacks_are_timed_only_if_no_other_plan_runs() {
    assert_eq!(tune(None, &[(Regular, 1), (Fallback, 2)]), (Ok(1), vec![1]));
    let all = [(Regular, 500), (Fallback, 2), (Fallback, 4)];
    assert_eq!(tune(None, &all), (Ok(4), vec![500, 2, 4]));
}

#[test]
fn no_engine_is_an_error_only_for_a_node_with_no_second_way() {
    let error = tune(None, &[(Unsupported, 1)]).0.unwrap_err().to_string();
    assert!(
        error.contains("no engine for Node") && error.contains("too odd"),
        "{error}"
    );
    let chosen = choose(
        &product(true),
        None,
        || offer(&[(Unsupported, 1)]),
        |_| Ok(Ok(1.0)),
    );
    assert!(chosen.unwrap().is_none());
}

#[test]
fn a_lack_of_memory_is_not_taken_for_a_lack_of_engines() {
    assert_eq!(tune(None, &[(Regular, 404)]).0, Err(Error::OutOfMemory));
    let chosen = choose(
        &product(true),
        None,
        || offer(&TWO),
        |_| Err(Error::OutOfMemory),
    );
    assert_eq!(chosen.err(), Some(Error::OutOfMemory));
}

#[test]
fn a_choice_is_reused_on_the_same_card_with_the_same_libraries() {
    let folder = tempfile::tempdir().unwrap();
    let timed = |model, cudnn| {
        let (chosen, timed) = tune(Some(&cache(folder.path(), model, cudnn)), &TWO);
        assert_eq!(chosen, Ok(2));
        timed.len()
    };
    assert_eq!(timed("H100", "9.19.0"), 2);
    assert_eq!(timed("H100", "9.28.1"), 2);
    assert_eq!(timed("A100", "9.19.0"), 2);
    assert_eq!(timed("H100", "9.19.0"), 0);
}

#[test]
fn a_choice_made_while_memory_was_short_is_not_kept() {
    let folder = tempfile::tempdir().unwrap();
    let cache = cache(folder.path(), "H100", "9.19.0");
    assert_eq!(tune(Some(&cache), &[(Regular, 404), (Regular, 2)]).0, Ok(2));
    assert_eq!(cache.load(&product(false)), None);
}

#[test]
fn a_stale_or_damaged_choice_is_timed_again_and_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let cache = cache(folder.path(), "H100", "9.19.0");
    let retimes = |all: &[(Kind, usize)]| {
        assert_eq!(tune(Some(&cache), all).1.len(), all.len());
        assert_eq!(tune(Some(&cache), all).1.len(), 0);
    };
    retimes(&TWO);
    retimes(&[(Regular, 1), (Regular, 4)]);
    retimes(&[(Regular, 1)]);

    let files: Vec<_> = fs::read_dir(folder.path().join("engines"))
        .unwrap()
        .collect();
    assert_eq!(files.len(), 1);
    let file = files[0].as_ref().unwrap().path();
    let text = fs::read_to_string(&file).unwrap();
    for damaged in ["", &text[..text.len() / 2], &text.replace("H100", "A100")] {
        fs::write(&file, damaged).unwrap();
        retimes(&[(Regular, 1)]);
    }
}

#[test]
fn a_folder_that_cannot_be_written_only_costs_a_timing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let cache = cache(file.path(), "H100", "9.19.0");
    for _ in 0..2 {
        assert_eq!(tune(Some(&cache), &TWO), (Ok(2), vec![1, 2]));
    }
}

use std::fs;
use std::time::{Duration, Instant};

use flashover_profile::{Bottleneck, Breakdown, Limits, Machine, Profile, Profiler, Times, op};

use crate::{capture, row, sized};

fn times([data, communication, compute, validation, saving]: [u64; 5]) -> Times {
    let mut times = Times::default();
    [
        times.data,
        times.communication,
        times.compute,
        times.validation,
        times.saving,
    ] = [data, communication, compute, validation, saving].map(Duration::from_secs);
    times
}

#[test]
fn the_verdict_names_the_limit_and_an_option_that_helps() {
    for (seconds, limit, part) in [
        (
            [6, 1, 3, 0, 0],
            Bottleneck::Data,
            "60% of the time.\nTry more --workers",
        ),
        (
            [3, 5, 2, 0, 0],
            Bottleneck::Communication,
            "--accumulate-grad-batches",
        ),
        ([1, 0, 99, 0, 0], Bottleneck::Compute, "Try a smaller"),
        ([0, 0, 5, 5, 0], Bottleneck::Compute, "Validating takes 50%"),
        ([0, 0, 1, 0, 3], Bottleneck::Compute, "Saving takes 75%"),
        ([0; 5], Bottleneck::Compute, "spend 0% of"),
    ] {
        let verdict = Breakdown::new(&times(seconds), &Machine::default()).verdict;
        let text = verdict.lines.join("\n");
        assert!(verdict.limit == limit && text.contains(part), "{text}");
    }
}

#[test]
fn a_gpu_is_advised_only_in_a_build_that_can_use_one() {
    for supports_gpu in [false, true] {
        let mut machine = Machine::default();
        machine.supports_gpu = supports_gpu;
        let verdict = Breakdown::new(&times([0, 0, 1, 0, 0]), &machine).verdict;
        assert_eq!(verdict.lines[1].contains("--device gpu"), supports_gpu);
    }
}

#[test]
fn an_option_that_is_in_use_is_not_advised() {
    let mut machine = Machine::default();
    (machine.gpu, machine.mixed_precision) = (true, true);
    let verdict = Breakdown::new(&times([0, 0, 1, 0, 0]), &machine).verdict;
    assert_eq!(verdict.lines[1], "Try a smaller --image-size or --arch.");
}

/// A step that is nearly all one op. One that the system has held up elsewhere is taken again.
fn one_op(flops: usize, bytes: usize) -> Profile {
    let mut machine = Machine::default();
    machine.limits = Some(Limits::new(1e9, 1e8));
    let attempts = std::iter::repeat_with(|| {
        let capture = capture(Profiler::ops(), 1, |_| {
            let (_op, start) = (op(|| sized("it", 1).forward(flops, bytes)), Instant::now());
            while start.elapsed() < Duration::from_millis(2) {}
        });
        capture.profile(&times([0, 0, 1, 0, 0]), &machine)
    });
    let mut undisturbed = attempts
        .take(1000)
        .filter(|it| it.stages[0].named_share > 0.6);
    undisturbed.next().unwrap()
}

#[test]
fn an_op_is_held_against_the_limit_that_binds_it() {
    for (flops, bytes, limit) in [
        (1_000_000, 50_000, Bottleneck::Compute),
        (500_000, 100_000, Bottleneck::Memory),
    ] {
        let profile = one_op(flops, bytes);
        let row = row(&profile.stages[0], "it");
        assert_eq!(
            (row.bound, profile.breakdown.verdict.limit),
            (Some(limit), limit)
        );
        assert!((row.share_of_limit.unwrap() * row.self_seconds - 1e-3).abs() < 1e-12);
    }
}

#[test]
fn a_stored_breakdown_is_read_back_unless_it_is_damaged_or_too_new() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(Breakdown::read(folder.path()).unwrap(), None);
    let read = |text: &str| {
        fs::write(folder.path().join(Breakdown::FILE), text).unwrap();
        Breakdown::read(folder.path()).map(Option::unwrap)
    };
    let fresh = one_op(1, 1).breakdown;
    assert_eq!(read(&fresh.to_string()).unwrap(), fresh);

    let first = read(include_str!("../timing-v1.json")).unwrap();
    assert_eq!(
        (&*first.parts[0].name, first.parts[0].seconds),
        ("data wait", 1.5)
    );
    assert_eq!(
        (&*first.ops[0].name, first.verdict.limit),
        ("conv", Bottleneck::Data)
    );

    assert!(read(r#"{"version": 1, "parts"#).is_err());
    assert!(
        read(r#"{"version": 2}"#)
            .unwrap_err()
            .to_string()
            .contains("later")
    );
}

use std::hint::black_box;
use std::{fmt, thread};

use flashover_profile::{
    Helper, Machine, Profiler, SortBy, Times, detail, device_memory, is_recording, module, op,
    span, step,
};
use proptest::prelude::*;

use crate::{profile, row, sized};

#[test]
fn nothing_is_described_or_formatted_without_a_profiler() {
    let _step = step("training_step");
    let _span = span(fmt::from_fn(|_| panic!("formatted")));
    let _backward = op(|| panic!("described")).backward().enter();
    assert!(!is_recording());
}

#[test]
fn the_simple_profiler_times_nested_spans_in_every_step_and_no_ops() {
    let profile = profile(Profiler::simple(), 50, |_| {
        let _outer = span("outer");
        let _op = op(|| panic!("described"));
        (0..2).for_each(|_| drop(span("inner")));
    });
    let [step] = &profile.phases[..] else {
        panic!("{profile}")
    };
    let (outer, inner) = (&step.inner[0], &step.inner[0].inner[0]);
    let found = [step, outer, inner].map(|phase| (&*phase.name, phase.calls));
    assert_eq!(found, [("step", 50), ("outer", 50), ("inner", 100)]);
    assert!([inner, outer, step].map(|it| it.seconds).is_sorted());
    assert!(profile.stages.is_empty());
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn the_active_steps_are_kept_or_else_the_last_of_the_warm_up(
        wait in 0..4usize, warmup in 0..4usize, active in 1..4usize, steps in 0..12usize,
    ) {
        let profiler = Profiler::ops().by_shape(true).sort(SortBy::Name);
        let profiler = profiler.wait(wait as u64).warmup(warmup as u64).active(active as u64);
        let profile = profile(profiler, steps, |number| drop(op(|| sized("a", number))));
        let rows = profile.stages.iter().flat_map(|stage| &stage.ops);
        let kept: Vec<usize> = rows.filter_map(|row| Some(row.shapes.as_ref()?[0][0])).collect();
        let first = (wait + warmup).min(steps.saturating_sub(1)).max(wait);
        prop_assert_eq!(kept, Vec::from_iter(first..steps.min(wait + warmup + active)));
    }
}

#[test]
fn a_backward_pass_has_the_shapes_and_the_module_of_its_forward_pass() {
    let recording = Profiler::ops().by_shape(true).by_module(true).start();
    recording.name_modules([(7, "layer1.conv".to_owned())]);
    let guard = step("training_step");
    let later = {
        let _module = module(7);
        op(|| sized("conv", 3).forward(10, 1).backward(20, 2)).backward()
    };
    drop(later.enter());
    drop(op(|| sized("loss", 1)));
    drop(guard);
    let profile = recording
        .stop()
        .profile(&Times::default(), &Machine::default());
    let [forward, backward, loss] =
        ["conv", "conv_backward", "loss"].map(|name| row(&profile.stages[0], name));
    for row in [forward, backward] {
        assert_eq!(row.module.as_deref(), Some("layer1.conv"));
        assert_eq!(row.shapes, Some(vec![vec![3]]));
    }
    assert_eq!((forward.flops, backward.flops), (10, 20));
    assert_eq!(loss.module, None);
}

#[test]
fn self_times_add_up_to_the_steps_and_memory_goes_to_the_innermost_span() {
    let profile = profile(Profiler::ops().warmup(0), 3, |_| {
        let _span = span("mine");
        device_memory(5 << 20);
        let block = {
            let _detail = detail("unseen");
            let _op = op(|| sized("make", 1));
            black_box(vec![1u8; 1 << 20])
        };
        drop(block);
    });
    let stage = &profile.stages[0];
    let (make, mine) = (row(stage, "make"), row(stage, "mine"));
    assert_eq!((make.allocated_bytes, make.freed_bytes), (3 << 20, 0));
    assert_eq!((mine.allocated_bytes, mine.freed_bytes), (0, 3 << 20));
    assert!(stage.ops.iter().all(|row| row.name != "unseen"));
    assert_eq!(profile.phases[0].inner[0].inner[0].calls, 3);
    let own: f64 = stage.ops.iter().map(|row| row.self_seconds).sum();
    assert!((own - stage.seconds).abs() < 1e-9);
    assert!((mine.total_seconds - mine.self_seconds - make.total_seconds).abs() < 1e-9);
    assert!(stage.peak_bytes.unwrap() >= 1 << 20);
    assert!(
        profile
            .to_string()
            .contains("Peak device memory in use: 5.0 MiB")
    );
}

#[test]
fn the_table_is_sorted_and_cut_as_asked() {
    let table = |order| {
        let profiler = Profiler::ops().sort(order).rows(1);
        let profile = profile(profiler, 1, |_| {
            drop(op(|| sized("a_first", 1)));
            drop(op(|| sized("most_flops", 1).forward(9, 0)));
            (0..3).for_each(|_| drop(op(|| sized("most_calls", 1))));
            let _op = op(|| sized("most_memory", 1));
            black_box(vec![1u8; 4096]);
        });
        let text = profile.to_string();
        let rows = text.lines().skip_while(|line| !line.starts_with("Op "));
        rows.skip(1).take(2).collect::<Vec<_>>().join("\n")
    };
    for (order, first) in [
        (SortBy::Name, "a_first"),
        (SortBy::Flops, "most_flops"),
        (SortBy::Calls, "most_calls"),
        (SortBy::Memory, "most_memory"),
        (SortBy::TotalTime, "[step]"),
    ] {
        let table = table(order);
        assert!(
            table.starts_with(first) && table.contains("\nand 4 more"),
            "{table}"
        );
    }
}

#[test]
fn only_threads_that_join_a_recording_are_in_it() {
    let profile = profile(Profiler::simple(), 1, |_| {
        let helper = Helper::of_this_thread();
        thread::scope(|scope| {
            scope.spawn(|| helper.run(|| drop(span("joined"))));
            scope.spawn(|| drop(span("stranger")));
        });
    });
    assert_eq!(profile.loader_phases[0].name, "joined");
    assert!(!profile.to_string().contains("stranger"));
}

#[test]
fn guards_may_be_dropped_in_any_order_or_outlive_the_recording() {
    let mut kept = Vec::new();
    let profile = profile(Profiler::ops().warmup(0), 2, |_| {
        let (outer, inner) = (span("outer"), span("inner"));
        drop(outer);
        kept.extend([inner, span("leaked")]);
    });
    drop(kept);
    for name in ["outer", "inner", "leaked"] {
        assert_eq!(row(&profile.stages[0], name).calls, 2);
    }
    assert!(!is_recording());
}

use std::fs;

use flashover_profile::{Capture, Machine, Profiler, Times, device_memory, op, span};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{capture, sized};

fn trace(capture: &Capture) -> String {
    let folder = tempfile::tempdir().unwrap();
    let paths = capture.write_traces(folder.path(), 3).unwrap();
    assert_eq!(
        paths,
        [folder.path().join("training_step.rank3.pt.trace.json")]
    );
    fs::read_to_string(&paths[0]).unwrap()
}

fn events(capture: &Capture) -> Vec<Value> {
    let mut trace: Value = serde_json::from_str(&trace(capture)).unwrap();
    assert_eq!(trace["schemaVersion"], 1);
    assert_eq!(trace["distributedInfo"]["rank"], 3);
    serde_json::from_value(trace["traceEvents"].take()).unwrap()
}

#[test]
fn a_trace_has_kinetos_steps_ops_arrows_and_counters() {
    let events = events(&capture(Profiler::ops(), 3, |_| {
        device_memory(77);
        let later = op(|| sized("conv", 5)).backward();
        drop(later.enter());
    }));
    let find = |key: &str, value: &str| events.iter().find(|it| it[key] == value).unwrap();
    let (step, conv) = (find("name", "ProfilerStep#2"), find("name", "conv"));
    assert_eq!([&step["cat"], &conv["cat"]], ["user_annotation", "cpu_op"]);
    assert_eq!(conv["args"]["Input Dims"], json!([[5]]));
    assert!(step["ts"].as_f64() <= conv["ts"].as_f64());
    assert_eq!(find("ph", "s")["ts"], conv["ts"]);
    assert_eq!(find("ph", "f")["ts"], find("name", "conv_backward")["ts"]);
    assert_eq!(find("name", "memory")["ph"], "C");
    assert_eq!(find("name", "device memory")["args"]["bytes"], 77);
}

#[test]
fn a_hundred_thousand_steps_leave_a_small_profile_and_trace() {
    let capture = capture(Profiler::ops(), 100_000, |number| {
        let _span = span(format_args!("batch {number}"));
        drop(op(|| sized("conv", number)));
    });
    assert!(trace(&capture).len() < 20_000);
    let profile = capture.profile(&Times::default(), &Machine::default());
    let spans = &profile.phases[0].inner;
    assert!(spans.len() <= 1000);
    assert_eq!(spans.iter().map(|it| it.calls).sum::<u64>(), 100_000);
}

#[test]
fn a_recording_that_is_full_ends_early_and_says_so() {
    let profiler = Profiler::ops().warmup(0).active(u64::MAX);
    let capture = capture(profiler, 100_000, |_| drop(op(|| sized("conv", 1))));
    let profile = capture.profile(&Times::default(), &Machine::default());
    assert_eq!(profile.stages[0].steps, 50_000);
    assert!(profile.to_string().contains("ended early"));
}

proptest! {
    #![proptest_config(crate::seeded(32))]

    #[test]
    fn any_text_stays_text_in_the_trace_and_on_its_line_in_the_table(
        name in r#"<(["\\\n\x1b\x00{}%]|\PC){0,40}"#,
    ) {
        let [odd, plain] = [&*name, "<"].map(|it| capture(Profiler::ops(), 1, |_| drop(span(it))));
        prop_assert!(events(&odd).iter().any(|event| event["name"] == *name));
        let [odd, plain] = [odd, plain].map(|capture| {
            let text = capture.profile(&Times::default(), &Machine::default()).to_string();
            text.chars().filter(|letter| letter.is_control()).count()
        });
        prop_assert_eq!(odd, plain);
    }
}

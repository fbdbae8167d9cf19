use crate::support::Sandbox;

const SMALL: &str = "bench construct -a smallnet --image-size 8 --device cpu";

#[test]
fn replicas_are_built_and_stepped_with_any_rule_and_leave_no_files() {
    let sandbox = Sandbox::new();
    let parameters = &sandbox.json("summary -a smallnet --image-size 8")["parameters"];
    for options in [
        "--nesterov --schedule step",
        "--optimizer adamw --schedule one-cycle",
        "--optimizer rmsprop --schedule plateau --warmup 2",
    ] {
        let result = sandbox.json(&format!("{SMALL} --devices 3 {options}"));
        assert!(result["replicas"] == 3 && result["parameters"] == *parameters);
        let phases = result["phases"].as_object().unwrap();
        let names: Vec<_> = phases.keys().collect();
        assert_eq!(names, ["initialise", "copy", "buffers", "schedule"]);
        let sum: f64 = phases.values().map(|x| x.as_f64().unwrap()).sum();
        assert_eq!(result["seconds"], sum);
    }
    assert!(sandbox.ok(SMALL).stdout.starts_with("1 × smallnet"));
    assert_eq!(sandbox.list(""), ["data"]);
}

#[test]
fn replicas_with_dropout_pass_the_check() {
    let line = "bench construct -a mobilenet_v3_small --image-size 32 --devices 2 --device cpu";
    assert_eq!(Sandbox::new().json(line)["replicas"], 2);
}

#[test]
#[cfg(target_os = "linux")]
fn every_buffer_of_every_replica_is_in_memory() {
    let result = Sandbox::new().json(&format!("{SMALL} --devices 40 --optimizer adam"));
    let number = |key: &str| result[key].as_u64().unwrap();
    // Weights, gradients and Adam's two means, in f32.
    assert!(number("peak_rss_bytes") > 40 * 4 * 4 * number("parameters"));
}

#[test]
fn a_replica_that_cannot_step_is_an_error() {
    let outcome = Sandbox::new().run(&format!("{SMALL} --lr 1e300"));
    assert_eq!((outcome.status, &*outcome.stdout), (Some(1), ""));
    assert!(outcome.stderr.contains("not finite"), "{}", outcome.stderr);
}

#[test]
fn more_replicas_than_memory_holds_are_refused() {
    let line = format!("{SMALL} --num-classes 1000000 --optimizer adam --devices 4000");
    Sandbox::new().refuses(&line, &["4000 replicas take", "--devices"]);
}

use crate::support::Sandbox;

const SMALL: &str = "-a smallnet --image-size 8 -b 4 --bench-iterations 9 --bench-warmup 2";

#[test]
fn a_benchmark_reports_its_timed_steps_and_leaves_no_files() {
    let sandbox = Sandbox::new();
    for command in [
        "bench train",
        "bench infer",
        "bench train data",
        "bench infer data",
        "fit --benchmark-training",
        "fit data --benchmark-inference",
    ] {
        let result = sandbox.json(&format!("{command} {SMALL} --threads 1"));
        let number = |key: &str| result.pointer(key).and_then(|x| x.as_f64()).unwrap();
        assert_eq!(
            (number("/steps"), number("/threads")),
            (9.0, 1.0),
            "{command}"
        );
        assert!(number("/images_per_second") > 0.0);
        assert!(number("/compute_images_per_second") >= number("/images_per_second"));
        assert!(
            ["/step_ms/p10", "/step_ms/median", "/step_ms/p90"]
                .map(number)
                .is_sorted()
        );
        assert!(number("/data_ms") >= 0.0);
        assert!(result["device"] == "cpu" && result["precision"] == "32");
        assert_eq!(result["peak_rss_bytes"].is_u64(), cfg!(target_os = "linux"));
    }
    assert_eq!(sandbox.list(""), ["data"]);
}

#[test]
fn a_benchmark_prints_a_line_a_step() {
    let stdout = Sandbox::new().ok(&format!("bench train {SMALL}")).stdout;
    let count = |start| {
        stdout
            .lines()
            .filter(|line| line.starts_with(start))
            .count()
    };
    assert_eq!((count("warm-up "), count("step ")), (2, 9), "{stdout}");
}

#[test]
fn a_batch_that_cannot_be_made_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.refuses("bench train -b 1000000", &["billion pixels"]);
    sandbox.refuses("bench infer data -b 7", &["6 images", "batch of 7"]);
}

#[test]
fn the_instruction_set_can_be_capped_and_a_wrong_name_exits_2() {
    let sandbox = Sandbox::new();
    let run = |isa| {
        let mut command = sandbox.command(&format!("bench infer {SMALL} --json"));
        command.env("FLASHOVER_ISA", isa).output().unwrap()
    };
    let result: serde_json::Value = serde_json::from_slice(&run("scalar").stdout).unwrap();
    assert_eq!(result["isa"], "scalar");
    assert_eq!(run("sse9").status.code(), Some(2));
}

#[test]
fn the_summary_names_the_precision_as_the_option_does() {
    let line = "bench infer -a smallnet --image-size 16 -b 2 --bench-iterations 1 --precision bf16";
    let text = Sandbox::new().ok(line).stdout;
    assert!(text.contains(" px, precision bf16-mixed, "), "{text}");
}

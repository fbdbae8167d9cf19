//! Nothing that a user made is replaced.

use std::fs;

use crate::support::{Sandbox, TINY};

#[test]
fn a_run_whose_last_checkpoint_is_lost_or_cut_short_names_its_best() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 1 --out run");
    let (best, metrics) = (sandbox.weights("run"), sandbox.read("run/metrics.csv"));
    let last = "run/checkpoints/last.safetensors";
    let refuses = || {
        for resume in ["auto --out run", "auto --out run --weights run", "run"] {
            sandbox.refuses(
                &format!("{TINY} --resume {resume}"),
                &["best.safetensors", "--resume"],
            );
        }
    };
    sandbox.write(last, &fs::read(sandbox.path(last)).unwrap()[..5000]);
    refuses();
    fs::remove_file(sandbox.path(last)).unwrap();
    refuses();
    assert!(sandbox.weights("run") == best && sandbox.read("run/metrics.csv") == metrics);
    assert_eq!(
        sandbox.json("fit --resume run/checkpoints/best.safetensors --epochs 2")["steps"],
        12
    );
}

#[test]
fn a_users_config_and_page_stay_in_every_launch() {
    let sandbox = Sandbox::new();
    let printed = sandbox
        .ok(&format!("{TINY} --epochs 2 --print-config"))
        .stdout;
    for (run, config) in [("written", "# mine\nepochs: 2\n"), ("printed", &printed)] {
        let [own, page] = ["config.yaml", "report.html"].map(|name| format!("{run}/{name}"));
        sandbox.write(&own, config);
        sandbox.write(&page, "<p>Notes</p>");
        sandbox.fit(&format!("-c {own} --out {run} --max-steps 2"));
        sandbox.ok(&format!("fit --resume {run}"));
        sandbox.ok(&format!("report {run}"));
        assert_eq!(
            [sandbox.read(&own), sandbox.read(&page)],
            [config, "<p>Notes</p>"]
        );
        assert!(
            sandbox
                .read(&format!("{run}/config.run.yaml"))
                .contains("num_classes: 3")
        );
        assert!(
            sandbox
                .read(&format!("{run}/report.run.html"))
                .contains("smallnet")
        );
    }
}

#[test]
fn a_runs_config_stays_once_a_user_has_commented_it() {
    let sandbox = Sandbox::new();
    sandbox.fit("--max-steps 1 --out run");
    sandbox.ok("fit --resume run --max-steps 2");
    assert!(sandbox.read("run/config.yaml").contains("max_steps: 2"));
    let commented = sandbox.read("run/config.yaml") + "# too slow\n";
    sandbox.write("run/config.yaml", &commented);
    sandbox.ok("fit --resume run --max-steps 3");
    assert_eq!(sandbox.read("run/config.yaml"), commented);
}

#[test]
fn other_files_in_a_runs_way_are_refused() {
    let sandbox = Sandbox::new();
    for name in ["metrics.csv", "timing.json", "profile.txt", "mistakes.json"] {
        let file = format!("in-{name}/{name}");
        sandbox.write(&file, "mine");
        sandbox.refuses(
            &format!("{TINY} --resume auto --out in-{name}"),
            &["would replace", name],
        );
        assert_eq!(sandbox.read(&file), "mine");
    }
    sandbox.fit("--max-steps 1 --out run");
    sandbox.strip_metadata("run", "theirs.safetensors");
    sandbox.refuses("export run -o theirs.safetensors", &["no export"]);
}

#[test]
fn a_launch_that_was_killed_before_its_first_row_leaves_no_stale_config() {
    let sandbox = Sandbox::new();
    sandbox.fit("--max-steps 1 --no-checkpoints --out run");
    for lost in ["metrics.csv", "timing.json", "report.html"] {
        fs::remove_file(sandbox.path(&format!("run/{lost}"))).unwrap();
    }
    sandbox.fit("--max-steps 1 --seed 77 --out run --resume auto");
    assert!(sandbox.read("run/config.yaml").contains("seed: 77"));
    assert!(!sandbox.path("run/config.run.yaml").exists());
}

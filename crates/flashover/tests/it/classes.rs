//! The classes are the user's classes, in the order of the weights' logits.

use std::fs;

use serde_json::json;

use crate::support::{CLASSES, SMALL, Sandbox};

#[test]
fn fit_and_check_name_the_classes_and_what_they_pass_over() {
    let sandbox = Sandbox::new();
    sandbox.add_classes("zip/set/Training", &CLASSES, 4);
    sandbox.add_classes("zip/set/Testing", &CLASSES, 3);
    sandbox.add_classes("zip/set/extra", &["red"], 5);
    let stderr = sandbox.ok(&format!("fit zip {SMALL} --epochs 1")).stderr;
    assert!(
        stderr.contains("blue (3), green (3), red (3)") && stderr.contains("\"extra\""),
        "{stderr}"
    );
    let checked = sandbox.ok("check zip");
    assert!(
        checked.stdout.contains("blue (7), green (7), red (7)")
            && checked.stderr.contains("\"extra\"")
    );
}

#[test]
fn folders_that_hold_the_same_subfolders_are_classes_only_if_they_are_listed() {
    let sandbox = Sandbox::new();
    sandbox.add_classes("sites/north", &CLASSES, 3);
    sandbox.add_classes("sites/south", &CLASSES, 4);
    let line = format!("fit sites {SMALL} --epochs 1 --out run");
    sandbox.refuses(&line, &["\"north\", \"south\"", "\"blue\"", "--classes"]);
    sandbox.write("sites.txt", "south\nnorth\n");
    let stderr = sandbox.ok(&format!("{line} --classes sites.txt")).stderr;
    assert!(stderr.contains("south (11), north (8)"), "{stderr}");
    fs::remove_file(sandbox.path("sites.txt")).unwrap();
    sandbox.ok("fit --resume run --epochs 2");
    assert_eq!(sandbox.json("validate sites --weights run")["samples"], 2);
}

#[test]
fn a_run_knows_its_classes_in_another_unicode_form_and_order() {
    let sandbox = Sandbox::new();
    sandbox.add_classes("flat", &["f", "\u{ea}"], 10);
    let fitted = sandbox.json(&format!("fit flat {SMALL} --epochs 1 --out run"));
    fs::rename(sandbox.path("flat/\u{ea}"), sandbox.path("flat/e\u{302}")).unwrap();
    let result = sandbox.json("validate flat --weights run");
    assert_eq!(result["top1"], fitted["metrics"]["val_top1"]);
    let stderr = sandbox.ok("fit --resume run --epochs 2").stderr;
    assert!(!stderr.contains("warning"), "{stderr}");
}

/// Weights without names, whose logits are blue, green and red, and folders that sort otherwise.
fn graded() -> (Sandbox, &'static str) {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 15 -b 7 --lr 0.02 --augment none --out run");
    sandbox.strip_metadata("run", "plain.safetensors");
    for (class, name) in CLASSES.iter().zip(["grade1", "grade2", "grade10"]) {
        let [from, to] = [class, &name].map(|it| sandbox.path(&format!("data/val/{it}")));
        fs::rename(from, to).unwrap();
    }
    (
        sandbox,
        "--weights plain.safetensors -a smallnet --image-size 8",
    )
}

#[test]
fn an_unknown_order_gets_a_warning_and_a_file_settles_it_as_editors_save_it() {
    let (sandbox, weights) = graded();
    let guessed = sandbox.ok(&format!("validate data/val {weights}"));
    assert!(
        guessed.stdout.contains("top-1 33.33%"),
        "{}",
        guessed.stdout
    );
    assert!(
        guessed.stderr.contains("grade1, grade10, grade2") && guessed.stderr.contains("--classes")
    );

    let saved = "\u{feff}grade1 \r\n\r\ngrade2\r\ngrade10";
    let utf16 = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [b"grade1\ngrade2\ngrade10\n".to_vec(), saved.into(), utf16] {
        sandbox.write("names.txt", bytes);
        let told = sandbox.ok(&format!("validate data/val {weights} --classes names.txt"));
        assert!(
            told.stdout.contains("top-1 100.00%") && told.stderr.is_empty(),
            "{}",
            told.stderr
        );
    }
    sandbox.ok("export plain.safetensors -a smallnet --image-size 8 --classes names.txt -o named.safetensors");
    let line = sandbox.json("predict data/val/grade10/0.ppm --weights named.safetensors");
    assert_eq!(line["top"][0]["class"], json!("grade10"));
}

#[test]
fn a_list_that_cannot_name_the_logits_is_refused() {
    let (sandbox, weights) = graded();
    for (text, part) in [
        (&b"grade1\ngrade2"[..], "2 names"),
        (b"grade1\ngrade2\ngrade1", "twice"),
        (b"grade1\ngrade2\ngrade3", "grade10"),
        (b"caf\xe9\nb\nc", "encoding"),
        (b"\n", "no names"),
    ] {
        sandbox.write("names.txt", text);
        sandbox.refuses(
            &format!("validate data/val {weights} --classes names.txt"),
            &[part],
        );
    }
    sandbox.write("names.txt", "red\ngreen\nblue");
    sandbox.refuses(
        "predict data/val --weights run --classes names.txt",
        &["another order"],
    );
}

#[test]
fn names_cannot_steer_the_terminal() {
    let sandbox = Sandbox::new();
    sandbox.add_classes("odd", &["a\u{1b}[2J", "b\u{9b}31m\nforged"], 5);
    let mut outcomes = vec![sandbox.ok(&format!("fit odd {SMALL} --epochs 1 --out run"))];
    sandbox.write("odd/a\u{1b}[2J/\u{1b}]0;x\u{7}.png", "");
    for line in ["", "--json", "--csv", "--on-bad-image error"] {
        outcomes.push(sandbox.run(&format!(
            "predict odd --weights run --on-bad-image skip {line}"
        )));
    }
    outcomes.push(sandbox.ok("check odd"));
    for text in outcomes.iter().map(|it| it.stdout.clone() + &it.stderr) {
        assert!(text.contains("\\u001b"), "{text}");
        assert!(
            !text.contains(|it: char| it.is_control() && it != '\n'),
            "{text:?}"
        );
    }
    assert!(!outcomes[1].stdout.contains("\nforged"));
}

#[cfg(target_os = "linux")]
#[test]
fn names_that_are_not_unicode_stay_apart() {
    use std::os::unix::ffi::OsStrExt;

    let sandbox = Sandbox::new();
    sandbox.fit("--max-steps 1 --out run");
    let folder = sandbox.path("data/test/red");
    for name in [b"\xe8.ppm", b"\xe9.ppm"] {
        fs::copy(
            folder.join("0.ppm"),
            folder.join(std::ffi::OsStr::from_bytes(name)),
        )
        .unwrap();
    }
    for line in [
        "predict data/test --weights run --json",
        "check data --json",
    ] {
        let stdout = sandbox.ok(line).stdout;
        assert!(
            stdout.contains("\\\\xe8.ppm") && stdout.contains("\\\\xe9.ppm"),
            "{stdout}"
        );
    }
}

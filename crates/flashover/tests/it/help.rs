//! What the binary says about itself.

use crate::support::Sandbox;

#[test]
fn the_bare_name_lists_the_commands_and_starts_no_run() {
    let sandbox = Sandbox::new();
    let help = sandbox.ok("").stdout;
    assert!(help.contains("bench train") && help.contains("completions"));
    assert_eq!(sandbox.list(""), ["data"]);
}

#[test]
fn the_manual_has_every_option_of_every_command() {
    let (sandbox, manual) = (Sandbox::new(), include_str!("../../docs/cli.md"));
    for command in [
        "fit",
        "validate",
        "predict",
        "export",
        "check",
        "summary",
        "bench train",
    ] {
        let help = sandbox.ok(&format!("{command} --help")).stdout;
        let words = help.split(|c: char| !c.is_alphanumeric() && c != '-');
        let flags: Vec<_> = words.filter(|word| word.starts_with("--")).collect();
        assert!(flags.contains(&"--arch"), "{help}");
        for flag in flags {
            let negated = flag.replacen("--", "--no-", 1);
            assert!(manual.contains(flag) || manual.contains(&negated), "{flag}");
        }
    }
}

#[test]
fn only_the_options_of_tables_stand_under_their_heading() {
    let sandbox = Sandbox::new();
    for command in ["fit", "validate", "find-lr", "check", "bench data"] {
        let help = sandbox.ok(&format!("{command} --help")).stdout;
        let (_, rest) = help.split_once("Label tables:\n").expect(command);
        let section = rest
            .lines()
            .take_while(|it| !it.starts_with(char::is_alphabetic));
        let first_words = section.filter_map(|line| line.split_whitespace().next());
        let flags = first_words.filter(|word| word.starts_with('-'));
        let strays = Vec::from_iter(flags.filter(|flag| !flag.ends_with("-column")));
        assert_eq!(strays, ["--images"], "{help}");
    }
}

#[test]
fn every_shell_gets_the_commands_and_their_options() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = sandbox.ok(&format!("completions {shell}")).stdout;
        for word in ["construct", "bench-warmup", "no-shuffle", "print-config"] {
            assert!(script.contains(word), "{shell} lacks {word}");
        }
    }
    for line in ["completions", "completions csh", "completions zsh fish"] {
        sandbox.refuses(line, &["bash", "zsh"]);
    }
    assert!(sandbox.ok("help completions").stdout.contains("<SHELL>"));
}

#[cfg(target_os = "linux")]
#[test]
fn bash_completes_a_second_word_an_option_and_a_value() {
    let sandbox = Sandbox::new();
    sandbox.write("completions.bash", sandbox.ok("completions bash").stdout);
    for (typed, expected) in [
        ("bench con", "construct"),
        ("bench train --bench-w", "--bench-warmup"),
        ("fit --schedule one", "one-cycle"),
    ] {
        let script = format!(
            "source completions.bash; COMP_WORDS=(flashover {typed})
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _flashover flashover ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        let mut bash = std::process::Command::new("bash");
        let bash = bash.args(["-c", &script]).current_dir(sandbox.path(""));
        let offered = String::from_utf8(bash.output().unwrap().stdout).unwrap();
        assert_eq!(offered.trim(), expected, "{typed}");
    }
}

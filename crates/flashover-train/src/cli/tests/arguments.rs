use std::time::Duration;

use serde_json::json;

use super::*;

#[track_caller]
fn assert_refused(line: &str, parts: &[&str]) {
    assert_says(parse(&words(line)).unwrap_err(), parts);
}

#[test]
fn every_spelling_of_an_option_means_the_same() {
    for line in [
        "fit --batch-size 4 --epochs 2 --arch a",
        "fit --batch_size=4 --max_epochs=2 --model a",
        "-b4 --trainer.max_epochs 2 --model.name=a",
        "--data.batch_size=4 --trainer.max-epochs=2 --model.init_args.arch=a fit",
        "fit -b 9 --epochs 9 --arch a --max-epochs 2 -b 4",
    ] {
        let options = fit(line);
        let read = (options.batch_size, options.epochs, options.arch.as_str());
        assert_eq!(read, (4, 2, "a"), "{line}");
    }
}

#[test]
fn a_switch_takes_a_value_or_a_negation() {
    for (line, on) in [
        ("--nesterov", true),
        ("--nesterov=true", true),
        ("--nesterov True", true),
        ("--nesterov=False", false),
        ("--nesterov --no-nesterov", false),
        ("--no_nesterov=false", true),
    ] {
        assert_eq!(fit(line).nesterov, on, "{line}");
    }
    assert!(fit("").shuffle);
    assert!(!fit("--no-shuffle").shuffle);
}

#[test]
fn a_switch_leaves_the_operand_after_it_alone() {
    assert_eq!(fit("fit --nesterov photos").path, Some("photos".into()));
    assert_eq!(fit("fit -- --odd").path, Some("--odd".into()));
    assert_eq!(fit("--path photos"), fit("fit photos"));
}

#[test]
fn a_list_is_read_as_shells_and_python_write_it() {
    for list in ["1,2", "1 2", "[1,2]", "1, 2", "1 --milestones 2"] {
        assert_eq!(fit(&format!("--milestones {list}")).milestones, [1, 2]);
    }
    assert_eq!(fit("--milestones=[]").milestones, [0; 0]);
    assert_eq!(fit("--freeze {a,b} --freeze c").freeze, ["{a,b}", "c"]);
}

#[test]
fn a_choice_is_read_in_any_case_and_recorded_in_one() {
    let settings = parse(&["--optimizer=AdamW"]).unwrap();
    assert_eq!(settings.get::<Fit>().unwrap().optimizer, Rule::Adamw);
    assert_eq!(settings.to_json()["optimizer"], "adamw");
}

#[test]
fn a_slip_gets_a_suggestion() {
    assert_refused("--bacth-size 4", &["--bacth-size", "--batch-size?"]);
    assert_refused("--trainer.max_epoch=4", &["--max-epochs?"]);
    assert_refused("--triner.max_epochs=4", &["--trainer.max-epochs?"]);
    assert_refused("--no-shufle", &["--no-shuffle?"]);
    assert_refused("fti", &["no command fti", "fit?"]);
    assert_refused("bench", &["bench train"]);
}

#[test]
fn a_bad_value_is_refused_with_its_option() {
    assert_refused("-b 0", &["--batch-size", "at least 1"]);
    assert_refused("--lr -1", &["--lr", "\"-1\""]);
    assert_refused("--lr nan", &["--lr"]);
    assert_refused("--lr --nesterov", &["--lr needs a value"]);
    assert_refused("-b", &["needs a value"]);
    assert_refused("-x", &["no option -x"]);
    assert_refused("--optimizer lion", &["sgd, adamw"]);
    assert_refused("--nesterov=perhaps", &["true or false"]);
    assert_refused("fit my photos", &["\"photos\"", "quotes"]);
    assert_refused("fit a --path b", &["both a and --path"]);
}

#[test]
fn a_required_option_is_asked_for_by_name() {
    let settings = parse(&["bench", "train"]).unwrap();
    let error = settings.get::<Bench>().err().unwrap();
    assert_says(error, &["bench train needs --iterations"]);
}

#[test]
fn the_first_fallback_wins_and_none_beats_a_given_value() {
    let mut settings = parse(&["--lr=0.5"]).unwrap();
    let checkpoint = json!({ "lr": 0.2, "epochs": 3, "batch_size": null });
    let recipe = json!({ "epochs": 7, "batch_size": 8, "unrelated": 1 });
    settings.fall_back_on(&checkpoint).unwrap();
    settings.fall_back_on(&recipe).unwrap();
    assert_eq!(
        settings.get::<Fit>().unwrap(),
        fit("--lr=.5 --epochs=3 -b8")
    );
}

#[test]
fn a_time_is_read_in_units_or_as_lightning_writes_it() {
    for text in ["90m", "90M", "1h 30m", "5400s", "00:01:30:00"] {
        assert_eq!(value::duration(text), Ok(Duration::from_secs(5400)));
    }
    for ambiguous in ["90", "01:30", "01:30:00", ""] {
        assert!(value::duration(ambiguous).is_err(), "{ambiguous}");
    }
}

//! `check --labels`.

use serde_json::Value;

use crate::support::Sandbox;
use crate::tables::competition;

const CHECK: &str = "--labels --weights first";

fn suspects(sandbox: &Sandbox, line: &str) -> Vec<Value> {
    sandbox.fit("--epochs 6 -b 7 --lr 0.02 --augment none --out first");
    let mut problems = sandbox.json(line)["problems"].as_array().unwrap().clone();
    problems.retain(|it| it["kind"] == "suspect_label");
    let scores = problems.iter().map(|it| -it["score"].as_f64().unwrap());
    assert!(scores.is_sorted());
    problems
}

#[test]
fn the_most_suspect_tenth_begins_with_the_wrong_labels() {
    let sandbox = competition(&["<i>", "b", "c"]);
    let table = sandbox
        .read("kaggle/train.csv")
        .replace("004,p1,\"b", "004,p1,\"c");
    let table = table.replace("030,p10,\"<i>", "030,p10,\"b");
    sandbox.write("kaggle/train.csv", &table);
    sandbox.write("kaggle/train_images/059.ppm", "broken");
    let problems = suspects(&sandbox, &format!("check kaggle {CHECK} -o page.html"));
    assert_eq!(problems.len(), 6);
    let wrong = problems.iter().filter(|it| it["likely_wrong"] == true);
    let mut wrong =
        Vec::from_iter(wrong.map(|it| format!("{} {}", it["path"], it["likelier_class"])));
    wrong.sort();
    let expected = [
        "\"kaggle/train_images/004.ppm\" \"b\"",
        "\"kaggle/train_images/030.ppm\" \"<i>\"",
    ];
    assert_eq!(wrong, expected);
    assert_eq!(problems[1]["likely_wrong"], true);

    let text = sandbox
        .ok(&format!("check kaggle {CHECK} -o page.html"))
        .stdout;
    assert!(
        text.contains("suspect_label: 2 likely wrong") && text.ends_with("3 problems\n"),
        "{text}"
    );
    let page = sandbox.read("page.html");
    assert!(page.matches("<img").count() == 6 && !page.contains("<i>"));
    assert_eq!(sandbox.read("kaggle/train.csv"), table);
    sandbox.refuses("check kaggle -o first/report.html", &["would replace"]);
}

#[test]
fn a_wrong_tag_is_found_too() {
    let sandbox = crate::tags::tagged();
    let table = sandbox.read("tagged/train.csv");
    sandbox.write(
        "tagged/train.csv",
        table.replace("\n19,green|red", "\n19,green"),
    );
    let first = &suspects(&sandbox, &format!("check tagged {CHECK}"))[0];
    assert!(
        first["path"] == "tagged/images/19.ppm" && first["likelier_class"] == "green, red",
        "{first}"
    );
}

use serde_json::json;

use crate::server::Server;
use crate::support::Sandbox;

#[test]
fn check_lists_each_problem_with_its_path_and_kind() {
    let sandbox = Sandbox::new();
    let clean = json!({ "images": 30, "classes": 3, "problems": [] });
    assert_eq!(sandbox.json("check data"), clean);

    sandbox.write("data/val/red/empty.jpg", "");
    let problem = &sandbox.json("check data -j 1")["problems"][0];
    assert_eq!(problem["kind"], "unreadable");
    assert!(problem["path"].as_str().unwrap().ends_with("empty.jpg"));
    let text = sandbox.ok("check data").stdout;
    assert!(text.contains("empty.jpg") && text.ends_with("31 images, 3 classes, 1 problem\n"));
    sandbox.refuses("check missing", &["missing"]);
}

#[test]
fn bench_data_times_the_training_transform() {
    let sandbox = Sandbox::new();
    let result = sandbox.json("bench data data --image-size 16 -b 4 --augment modern --cache none");
    assert!(result["images_per_second"].as_f64().unwrap() > 0.0);
    assert_eq!(result["image_size"], 16);
    sandbox.refuses("bench data data --drop-last -b 22", &["no batch"]);

    sandbox.write("data/train/red/empty.jpg", "");
    sandbox.refuses("bench data data --image-size 16", &["empty.jpg"]);
    let stderr = sandbox
        .ok("bench data data --image-size 16 --on-bad-image skip")
        .stderr;
    assert!(
        stderr.contains("empty.jpg") && stderr.contains("1 unreadable image"),
        "{stderr}"
    );
}

#[test]
fn a_named_data_set_comes_from_the_mirror_and_a_wrong_file_exits_1() {
    let server = Server::start(|_| ("200 OK".into(), b"wrong"));
    let sandbox = Sandbox::new();
    let output = server
        .serve(&mut sandbox.command("check cifar10"))
        .output()
        .unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    assert!(stderr.contains("checksum is wrong"), "{stderr}");
    assert_eq!(server.requests()[0], "/cifar10/cifar-10-python.tar.gz");
    assert_eq!(sandbox.list("cache/datasets/cifar10"), [".lock"]);
}

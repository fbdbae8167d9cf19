//! `--pretrained`, against a hub on loopback that serves made-up weights.

use std::fs;
use std::sync::LazyLock;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::foreign::fresh;
use crate::server::Server;
use crate::support::{Outcome, Sandbox};

const FILE: &str = "/timm/resnet18.a1_in1k/resolve/main/model.safetensors";
const CACHED: &str = "cache/weights/timm/resnet18.a1_in1k.safetensors";
/// The repository's folder in Hugging Face's cache.
const SHARED: &str = "huggingface/hub/models--timm--resnet18.a1_in1k";
const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// A resnet18 that takes everything for class 207, the golden retriever.
static WEIGHTS: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut state = fresh("resnet18", 1000, 0);
    let mut bias = [0.0f32; 1000];
    bias[207] = 1e4;
    state.insert("fc.bias", bias.into());
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    state.write(&file).unwrap();
    fs::read(file).unwrap()
});

struct Scene {
    sandbox: Sandbox,
    server: Server,
}

impl Scene {
    /// As the real hub does, it redirects to a store and announces the sum, here that of `summed`.
    /// Any other path gives a few bytes of text.
    fn new(summed: &[u8]) -> Self {
        let (sum, weights) = (Sha256::digest(summed), &WEIGHTS[..]);
        let fields = format!("X-Linked-Etag: \"{sum:x}\"\r\nX-Repo-Commit: {COMMIT}");
        let server = Server::start(move |path| match path {
            FILE => (format!("302 X\r\nLocation: /store\r\n{fields}"), b""),
            "/store" => ("200 X".into(), weights),
            _ => ("200 X".into(), b"something else"),
        });
        let sandbox = Sandbox::new();
        Self { sandbox, server }
    }

    /// With the weights in the cache already.
    fn cached() -> Self {
        let scene = Self::new(b"");
        scene.sandbox.write(CACHED, &*WEIGHTS);
        scene
    }

    fn run(&self, line: &str) -> Outcome {
        let mut command = self.sandbox.command(line);
        self.server.serve(&mut command).output().unwrap().into()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        let outcome = self.run(&format!("{line} --json"));
        assert_eq!(outcome.status, Some(0), "{line}\n{}", outcome.stderr);
        serde_json::from_str(&outcome.stdout).unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, status: i32, part: &str) {
        let outcome = self.run(line);
        assert_eq!(outcome.status, Some(status), "{line}\n{}", outcome.stderr);
        assert!(outcome.stderr.contains(part), "{line}\n{}", outcome.stderr);
    }

    fn requests(&self) -> Vec<String> {
        self.server.requests()
    }
}

#[test]
fn weights_are_downloaded_once_and_name_imagenets_classes() {
    let scene = Scene::new(&WEIGHTS);
    let first = scene.json("predict data/test/red --pretrained");
    let best = json!({ "index": 207, "class": "golden retriever", "probability": 1.0 });
    assert_eq!(first["top"][0], best);
    assert_eq!(scene.requests(), [FILE, FILE, "/store"]);
    assert_eq!(scene.sandbox.read(&format!("{SHARED}/refs/main")), COMMIT);
    assert_eq!(
        scene.json("predict data/test/red -a resnet18.a1_in1k"),
        first
    );
    assert_eq!(scene.requests(), [""; 0]);
}

#[test]
fn a_download_with_the_wrong_sum_is_not_kept() {
    let scene = Scene::new(b"other weights");
    scene.fails("predict data --pretrained", 1, "checksum");
    assert_eq!(scene.sandbox.list(SHARED), ["blobs"]);
    assert_eq!(scene.sandbox.list(&format!("{SHARED}/blobs")), [""; 0]);
    scene.fails("predict data -a resnet18.a2_in1k", 1, "no SHA-256");

    scene.requests();
    scene.fails("predict data --pretrained -a resnet34", 1, "checksum");
    assert_eq!(scene.requests(), ["/torchvision/resnet34-b627a593.pth"]);
    assert_eq!(scene.sandbox.list("cache/weights/torchvision"), [".lock"]);
}

#[test]
fn offline_a_missing_file_fails_without_a_request() {
    let scene = Scene::new(&WEIGHTS);
    let mut command = scene.sandbox.command("predict data --pretrained");
    scene.server.serve(&mut command).env("HF_HUB_OFFLINE", "1");
    let outcome: Outcome = command.output().unwrap().into();
    assert_eq!(outcome.status, Some(1), "{}", outcome.stderr);
    assert!(outcome.stderr.contains("unset HF_HUB_OFFLINE"));
    assert_eq!(scene.requests(), [""; 0]);
}

#[test]
fn a_damaged_file_in_the_cache_is_named() {
    let scene = Scene::new(b"");
    scene.sandbox.write(CACHED, &WEIGHTS[..100_000]);
    scene.fails("predict data --pretrained", 2, "remove that file");
}

#[test]
fn labels_are_matched_by_wordnet_id_or_by_name() {
    let scene = Scene::cached();
    scene.sandbox.add_classes("ids", &["n02099601"], 3);
    scene.sandbox.add_classes("ids", &["n01440764"], 1);
    scene
        .sandbox
        .add_classes("names", &["golden retriever", "tench"], 1);
    let top1 = |line: &str| scene.json(&format!("validate {line} --image-size 32"))["top1"].take();
    assert_eq!(top1("ids --pretrained"), 75.0);
    assert_eq!(top1(&format!("ids -a resnet18 --weights {CACHED}")), 75.0);
    assert_eq!(top1("names --pretrained"), 50.0);
    scene.fails("validate data --pretrained", 2, "\"blue\"");
}

#[test]
fn fine_tuning_has_defaults_of_its_own_which_need_no_download() {
    let scene = Scene::new(b"");
    let config = scene.json("fit data --pretrained --print-config");
    let keys = [
        "arch",
        "epochs",
        "lr",
        "image_size",
        "resize",
        "interpolation",
    ];
    let expected = json!(["resnet18", 10, null, 224, 235, "bicubic"]);
    assert_eq!(json!(keys.map(|key| &config[key])), expected);
    let plain = scene.json("fit data --pretrained --optimizer sgd --print-config");
    assert_eq!(json!([plain["epochs"], plain["lr"]]), json!([15, 0.00125]));
    let tagged = scene.json("fit data -a resnet50.IMAGENET1K_V2 --print-config");
    assert_eq!(
        (&tagged["resize"], &tagged["epochs"]),
        (&json!(232), &json!(10))
    );
    scene.json("summary --pretrained --image-size 32");
    scene.fails("fit absent --pretrained", 2, "absent");
    scene.fails("fit data -a resnet18.a9", 2, "a1_in1k");
    scene.fails(
        "fit data -a smallnet --pretrained",
        2,
        "no published weights",
    );
    assert_eq!(scene.requests(), [""; 0]);
}

#[test]
fn fine_tuning_trains_a_new_head_and_resumes_without_the_download() {
    let scene = Scene::cached();
    let fit =
        "fit data -a resnet18.a1_in1k --image-size 32 --freeze backbone --out run --resume auto";
    let outcome = scene.run(&format!("{fit} --epochs 1"));
    assert!(
        outcome.stderr.contains("replacing the head"),
        "{}",
        outcome.stderr
    );
    let (given, tuned) = (scene.sandbox.weights(CACHED), scene.sandbox.last("run"));
    assert_eq!(tuned["fc.bias"].len(), 3 * size_of::<f32>());
    assert!(tuned["layer4.1.conv2.weight"] == given["layer4.1.conv2.weight"]);

    fs::remove_file(scene.sandbox.path(CACHED)).unwrap();
    assert_eq!(scene.json(&format!("{fit} --epochs 2"))["epochs"], 2);
    let own = scene.json("validate --config run/config.yaml --weights run");
    assert_eq!(own["samples"], 6);
    assert_eq!(scene.requests(), [""; 0]);
}

use flashover::models::Architecture;

use crate::support::Sandbox;

#[test]
fn models_lists_every_architecture_with_its_weights() {
    let sandbox = Sandbox::new();
    let listed = sandbox.json("models");
    let listed = listed["models"].as_array().unwrap();
    let names = listed.iter().map(|model| model["name"].as_str().unwrap());
    assert!(names.eq(Architecture::all().iter().map(Architecture::name)));
    let resnet = listed.iter().find(|model| model["name"] == "resnet50");
    assert_eq!(resnet.unwrap()["pretrained"][0], "a1_in1k");
    assert_eq!(
        sandbox.ok("models").stdout.lines().count(),
        listed.len() + 1
    );
}

#[test]
fn summary_counts_what_torchvision_publishes() {
    let sandbox = Sandbox::new();
    let summary = sandbox.json("summary");
    assert_eq!(summary["parameters"], 11_689_512);
    assert_eq!(summary["macs"].as_u64().unwrap() / 1_000_000, 1814);
    assert_eq!(
        summary["layers"][0]["output_shape"].to_string(),
        "[1,112,112,64]"
    );
    let small = sandbox.ok("summary --num-classes 10 --image-size 32 --mode full");
    assert!(small.stdout.contains("layer4.1.conv2"), "{}", small.stdout);
    assert!(small.stdout.contains("11,181,642 parameters"));
}

#[test]
fn summary_describes_the_model_of_given_weights() {
    let sandbox = Sandbox::new();
    sandbox.fit("--epochs 1 --out run");
    let expected = sandbox.json("summary -a smallnet --num-classes 3 --image-size 8");
    assert_eq!(sandbox.json("summary --weights run"), expected);
}

//! Which of NVIDIA's libraries are chosen, and what is said when none will do.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod machine;

use std::time::Duration;

use flashover_cuda::{Error, native};
use machine::{Machine, on_machine};

const SITE: &str = "lib/python3.12/site-packages/nvidia";

/// Those of cuDNN, cuBLASLt and NVRTC.
fn versions() -> Vec<String> {
    native::check_libraries().unwrap();
    let all = native::properties(0).unwrap().versions;
    all.into_iter().skip(1).map(|(_, it)| it).collect()
}

#[track_caller]
fn assert_unusable<T>(result: Result<T, Error>, parts: &[&str]) {
    let Err(Error::Unusable(text)) = result else {
        panic!("{:?}", result.err());
    };
    for part in parts.iter().chain(&["\n  help: "]) {
        assert!(text.contains(part), "no {part:?} in: {text}");
    }
}

#[test]
fn a_missing_driver_or_its_stub_is_no_driver() {
    let check = || {
        assert_eq!(native::count(), Err(Error::NoDriver));
        assert_eq!(native::open(0, None).err(), Some(Error::NoDriver));
    };
    on_machine("missing", |_| {}, check);
    on_machine("stub", |machine| machine.driver(0), check);
}

#[test]
fn a_driver_may_see_no_card() {
    let set_up = |machine: &mut Machine| {
        machine.driver(13_000);
        machine.set("FAKE_INIT", "100");
    };
    on_machine("", set_up, || {
        assert_eq!(native::count(), Ok(0));
        assert_unusable(native::properties(0), &["no card 0"]);
    });
}

#[test]
fn an_old_or_broken_driver_is_named() {
    let check = || assert_unusable(native::count(), &["it runs CUDA 11.8"]);
    on_machine("old", |machine| machine.driver(11_080), check);

    let set_up = |machine: &mut Machine| {
        machine.driver(13_000);
        machine.set("FAKE_INIT", "803");
    };
    let check = || assert_unusable(native::count(), &["cuInit failed: the driver's text"]);
    on_machine("broken", set_up, check);
}

#[test]
fn a_card_older_than_turing_is_unusable() {
    let set_up = |machine: &mut Machine| {
        machine.driver(12_080);
        machine.set("FAKE_MAJOR", "7");
    };
    on_machine("", set_up, || {
        assert_unusable(native::open(0, None), &["compute capability 7.0"]);
    });
}

#[test]
fn a_card_has_properties_without_the_libraries() {
    on_machine(
        "",
        |machine| machine.driver(12_080),
        || {
            let card = native::properties(0).unwrap();
            assert_eq!((card.model.as_str(), card.capability), ("Fake", 90));
            assert_eq!(card.bandwidth / 1_000_000_000, 3352);
            assert_eq!(card.versions, [("CUDA driver", "12.8".to_owned())]);
        },
    );
}

#[test]
fn the_install_line_suits_the_driver() {
    for (version, package) in [(12_080, "nvidia-cudnn-cu12"), (13_000, "nvidia-cudnn-cu13")] {
        on_machine(
            package,
            |machine| machine.driver(version),
            || {
                let parts = [
                    "cuDNN 9.19.0 or newer was not found",
                    "pip install",
                    package,
                ];
                assert_unusable(native::open(0, None), &parts);
            },
        );
    }
}

#[test]
fn each_refused_file_is_listed_with_its_fault() {
    let set_up = |machine: &mut Machine| {
        machine.driver(12_080);
        machine.cudnn("old", 91_002, 12);
        machine.libraries("new", 13);
        machine.write("damaged/libcudnn_graph.so.9", "text");
        machine.build("other/libcudnn_graph.so.9", "libraries.c", "", &[]);
        machine.set("FLASHOVER_CUDA_PATH", "old:new:damaged:other");
    };
    let parts = [
        "old/libcudnn_graph.so.9: its version is 9.10.2",
        "new/libcudnn_graph.so.9: it is for CUDA 13",
        "file too short",
        "other/libcudnn_graph.so.9: it lacks `cudnnGetVersion`",
    ];
    on_machine("", set_up, || {
        assert_unusable(native::check_libraries(), &parts)
    });
}

#[test]
fn major_versions_are_not_mixed() {
    let set_up = |machine: &mut Machine| {
        machine.cudnn("system", 91_900, 12);
        machine.cublaslt("system", 12);
        machine.nvrtc("system", 13);
    };
    let parts = ["NVRTC for CUDA 12 was not found", "nvidia-cuda-nvrtc-cu12"];
    on_machine("", set_up, || {
        assert_unusable(native::check_libraries(), &parts)
    });
}

#[test]
fn a_library_that_lacks_a_function_is_refused() {
    let set_up = |machine: &mut Machine| {
        machine.libraries("system", 13);
        machine.build("system/libcublasLt.so.13", "libraries.c", "", &[]);
    };
    let parts = ["cuBLASLt for CUDA 13 was not found", "it lacks `cublasLt"];
    on_machine("", set_up, || {
        assert_unusable(native::check_libraries(), &parts)
    });
}

#[test]
fn the_variable_comes_before_the_system_and_that_before_wheels() {
    for (variable, expected) in [("own", "9.22.0"), ("", "9.21.0")] {
        let set_up = |machine: &mut Machine| {
            machine.driver(13_000);
            machine.cudnn("own", 92_200, 13);
            machine.cudnn("system", 92_100, 13);
            machine.libraries(&format!("home/.local/{SITE}/cu13/lib"), 13);
            machine.set("FLASHOVER_CUDA_PATH", variable);
        };
        on_machine(expected, set_up, || assert_eq!(versions()[0], expected));
    }
}

#[test]
fn wheels_stand_in_for_a_system_whose_libraries_will_not_do() {
    for (case, cudnn) in [("old", 90_200), ("incomplete", 92_100)] {
        let set_up = |machine: &mut Machine| {
            machine.driver(13_000);
            machine.cudnn("system", cudnn, 13);
            machine.cublaslt("system", 13);
            // A toolkit has such a link for the linker.
            machine.build("system/libcublasLt.so", "libraries.c", "", &["cublaslt"]);
            machine.cudnn(&format!("venv/{SITE}/cudnn/lib"), 91_900, 12);
            machine.cublaslt(&format!("venv/{SITE}/cublas/lib"), 12);
            machine.nvrtc(&format!("venv/{SITE}/cuda_nvrtc/lib"), 12);
            machine.set("VIRTUAL_ENV", "venv");
        };
        on_machine(case, set_up, || {
            assert_eq!(versions(), ["9.19.0", "12.1.2", "12.1"])
        });
    }
}

#[test]
fn a_cudnn_that_cannot_be_unloaded_is_ruled_out_by_its_names() {
    let set_up = |machine: &mut Machine| {
        machine.driver(12_080);
        machine.sticky_cudnn("system", 91_400, 12);
        machine.link("system/libcudnn.so.9", "libcudnn.so.9.14.0");
        machine.sticky_cudnn(&format!("venv/{SITE}/cudnn/lib"), 92_000, 13);
        machine.write(
            &format!("venv/{SITE}_cudnn_cu13-9.20.0.48.dist-info/RECORD"),
            "",
        );
        machine.set("VIRTUAL_ENV", "venv");
        machine.libraries(&format!("home/.local/{SITE}/cudnn/lib"), 12);
    };
    on_machine("", set_up, || assert_eq!(versions()[0], "9.19.0"));
}

#[test]
fn the_parts_of_two_cudnns_are_not_mixed() {
    let set_up = |machine: &mut Machine| {
        machine.driver(12_080);
        machine.sticky_cudnn("system", 91_900, 13);
        machine.libraries("toolkit/lib64", 12);
    };
    let parts = [
        "cuDNN 9.19.0 for CUDA 13 came before it",
        "FLASHOVER_CUDA_PATH",
    ];
    on_machine("", set_up, || {
        assert_unusable(native::check_libraries(), &parts)
    });
}

#[test]
fn toolkits_and_each_kind_of_python_are_searched() {
    let wheel = &format!("prefix/{SITE}/cu13/lib");
    for (case, variable, value, folder) in [
        ("toolkit", "CUDA_PATH", "prefix", "prefix/lib64"),
        ("conda", "CONDA_PREFIX", "prefix", "prefix/lib"),
        ("pip in conda", "CONDA_PREFIX", "prefix", wheel),
        ("python", "PATH", "prefix/bin", wheel),
        ("user", "PYTHONUSERBASE", "prefix", wheel),
        ("beside us", "PATH", "", wheel),
    ] {
        let set_up = |machine: &mut Machine| {
            machine.libraries(folder, 13);
            machine.write("prefix/bin/python3", "");
            machine.set(variable, value);
            machine.program = (case == "beside us").then_some("prefix/bin/flashover");
        };
        on_machine(case, set_up, || {
            assert_eq!(native::check_libraries(), Ok(()))
        });
    }
}

#[test]
fn only_a_group_needs_nccl() {
    let set_up = |machine: &mut Machine| {
        machine.driver(12_080);
        machine.libraries("system", 12);
        machine.set("FAKE_NCCL", "21602");
        machine.build("own/libnccl.so.2", "libraries.c", "-DNCCL", &["nccl"]);
        machine.set("FLASHOVER_CUDA_PATH", "own");
    };
    on_machine("", set_up, || {
        let card = native::open(0, None).unwrap();
        let parts = [
            "it is for CUDA 13",
            "its version is 2.16.2",
            "nvidia-nccl-cu12",
        ];
        assert_unusable(card.new_group(), &parts);
        assert_unusable(card.join(&[0; 128], 0, 2, Duration::MAX), &parts);
        assert_eq!(card.synchronize(), Ok(()));
    });
}

/// A function that `native/api` does not list falls through to cudarc's loader. The linker keeps
/// that loader's message only if something calls it.
#[test]
fn nothing_calls_through_the_loader_of_cudarc() {
    let program = std::fs::read(std::env::current_exe().unwrap()).unwrap();
    let message = ["Unable to", "dynamically load"].join(" ");
    assert_eq!(memchr::memmem::find(&program, message.as_bytes()), None);
}

#[test]
#[ignore = "scripts/test_cuda.sh installs the libraries"]
fn the_real_libraries_have_all_that_we_call() {
    assert_eq!(native::check_libraries(), Ok(()));
}

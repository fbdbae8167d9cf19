//! A made-up machine with stand-ins for NVIDIA's libraries, built with `cc`.
//!
//! A process loads the libraries once, so each check runs in a child process.

// Each test file uses a part of it.
#![allow(dead_code)]

use std::any::type_name_of_val;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

const CASE: &str = "FLASHOVER_TEST_CASE";

/// Folders are given relative to its root, which is the child's working directory.
pub struct Machine {
    root: TempDir,
    variables: Vec<(&'static str, String)>,
    /// Where the child's executable is, if not where cargo has put it.
    pub program: Option<&'static str>,
}

/// Runs `check`, a closure in a test, on the machine that `set_up` makes. `case` tells several
/// calls in one test apart.
pub fn on_machine(case: &str, set_up: impl FnOnce(&mut Machine), check: impl FnOnce()) {
    if let Ok(wanted) = env::var(CASE) {
        if wanted == case {
            check();
            println!("{CASE} passed");
        }
        return;
    }
    let mut machine = Machine {
        root: TempDir::new().unwrap(),
        variables: Vec::new(),
        program: None,
    };
    // The loader stops at these empty files, and so never finds the real machine's libraries.
    let names = "cuda.so.1 cudnn.so.9 cudnn_graph.so.9 nccl.so.2 \
        cublasLt.so.12 cublasLt.so.13 nvrtc.so.12 nvrtc.so.13";
    for name in names.split(' ') {
        machine.write(&format!("hidden/lib{name}"), "");
    }
    set_up(&mut machine);

    let mut program = env::current_exe().unwrap();
    if let Some(link) = machine.program {
        // Another test's child could inherit a file that this process writes, and keep it busy.
        run(Command::new("cp").arg(&program).arg(machine.path(link)));
        program = machine.path(link);
    }
    let test = type_name_of_val(&check).split("::").nth(1).unwrap();
    let root = machine.root.path();
    let loader = env::join_paths(["system", "hidden"].map(|it| root.join(it))).unwrap();
    let output = run(Command::new(program)
        .args([test, "--exact", "--nocapture"])
        .current_dir(root)
        .env_clear()
        .envs([
            ("HOME", root.join("home")),
            ("CUDA_HOME", root.join("toolkit")),
        ])
        .env("LD_LIBRARY_PATH", loader)
        .env(CASE, case)
        .envs(machine.variables));
    assert!(output.contains(&format!("{CASE} passed")), "{output}");
}

impl Machine {
    pub fn set(&mut self, variable: &'static str, value: &str) {
        self.variables.push((variable, value.into()));
    }

    pub fn write(&self, file: &str, text: &str) {
        fs::write(self.path(file), text).unwrap();
    }

    /// A driver for a version of CUDA, such as 12080, and NCCL, both where the loader looks.
    pub fn driver(&self, version: u32) {
        let flags = format!("-DVERSION={version}");
        self.build(
            "system/libcuda.so.1",
            "driver.c",
            &flags,
            &["driver", "nccl"],
        );
        symlink("libcuda.so.1", self.path("system/libnccl.so.2")).unwrap();
    }

    /// cuDNN 9.19, cuBLASLt and NVRTC for a major version of CUDA.
    pub fn libraries(&self, folder: &str, major: u32) {
        self.cudnn(folder, 91_900, major);
        self.cublaslt(folder, major);
        self.nvrtc(folder, major);
    }

    pub fn cudnn(&self, folder: &str, version: u32, major: u32) {
        let graph = format!("{folder}/libcudnn_graph.so.9");
        let flags = format!("-DCUDNN_GRAPH -DVERSION={version} -DMAJOR={major}");
        self.build(&graph, "libraries.c", &flags, &[]);
        self.build(
            &format!("{folder}/libcudnn.so.9"),
            "libraries.c",
            "-DCUDNN",
            &["cudnn"],
        );
    }

    /// One that cannot be unloaded, as is so for some real releases.
    pub fn sticky_cudnn(&self, folder: &str, version: u32, major: u32) {
        self.cudnn(folder, version, major);
        let flags = format!("-DCUDNN_GRAPH -DVERSION={version} -DMAJOR={major} -Wl,-z,nodelete");
        self.build(
            &format!("{folder}/libcudnn_graph.so.9"),
            "libraries.c",
            &flags,
            &[],
        );
    }

    /// Gives `file` the name `target`, and leaves a link in its place.
    pub fn link(&self, file: &str, target: &str) {
        let file = self.path(file);
        fs::rename(&file, file.with_file_name(target)).unwrap();
        symlink(target, file).unwrap();
    }

    pub fn cublaslt(&self, folder: &str, major: u32) {
        let file = format!("{folder}/libcublasLt.so.{major}");
        self.build(
            &file,
            "libraries.c",
            &format!("-DCUBLASLT -DMAJOR={major}"),
            &["cublaslt"],
        );
    }

    pub fn nvrtc(&self, folder: &str, major: u32) {
        let file = format!("{folder}/libnvrtc.so.{major}");
        self.build(
            &file,
            "libraries.c",
            &format!("-DNVRTC -DMAJOR={major}"),
            &["nvrtc"],
        );
    }

    /// Each function in the `apis` that `source` does not define does nothing, and succeeds.
    pub fn build(&self, file: &str, source: &str, flags: &str, apis: &[&str]) {
        let package = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut rest = String::new();
        for api in apis {
            let listed = fs::read_to_string(package.join(format!("src/native/api/{api}.rs")));
            for function in listed.unwrap().split("\n    fn ").skip(1) {
                let (name, _) = function.split_once('(').unwrap();
                rest += &format!("__attribute__((weak)) long {name}() {{ return 0; }}\n");
            }
        }
        self.write("rest.c", &rest);
        let file = self.path(file);
        run(Command::new("cc")
            .args(["-shared", "-fPIC", "-pthread", "-o"])
            .arg(&file)
            .arg(format!(
                "-Wl,-soname,{}",
                file.file_name().unwrap().display()
            ))
            .args(flags.split_whitespace())
            .args([
                package.join("tests/machine").join(source),
                self.path("rest.c"),
            ])
            .arg("-ldl"));
    }

    /// The folder of `file` is made.
    fn path(&self, file: &str) -> PathBuf {
        let path = self.root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{text}",
        output.status
    );
    text
}

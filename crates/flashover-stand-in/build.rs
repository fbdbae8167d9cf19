//! Compiles the card's kernels for the host.

fn main() {
    let kernels = "../flashover-cuda/src/kernels";
    println!("cargo::rerun-if-changed={kernels}");
    println!("cargo::rerun-if-changed=src/host.cpp");
    (cc::Build::new().cpp(true).std("c++17").opt_level(1))
        // Kernels see memory as any type. A card faults on a load that is not aligned, so trap.
        .flag_if_supported("-fno-strict-aliasing")
        .flag_if_supported("-fsanitize-undefined-trap-on-error")
        .flag_if_supported("-fsanitize=alignment")
        .include(kernels)
        .file("src/host.cpp")
        .compile("kernels");
}

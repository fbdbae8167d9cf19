//! Compiles the bridge to Gloo.

fn main() {
    println!("cargo::rerun-if-changed=src/gloo/bridge.cc");
    #[cfg(feature = "gloo")]
    {
        let mut build = cc::Build::new();
        build.cpp(true).std("c++17").file("src/gloo/bridge.cc");
        // Gloo's own headers leave parameters unused.
        build.flag("-Wno-unused-parameter").compile("gloo_bridge");
        println!("cargo::rustc-link-lib=gloo");
    }
}

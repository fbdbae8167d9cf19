//! The real NVRTC compiles our kernels for each generation of cards.

use flashover_cuda::{kernels, native};
use memchr::memmem;

#[test]
#[ignore = "scripts/test_cuda.sh installs the libraries"]
fn the_kernels_compile_to_a_cubin_for_each_generation() {
    for capability in [75, 80, 86, 89, 90] {
        let cubin = native::compile(capability).unwrap_or_else(|error| panic!("{error}"));
        assert!(cubin.starts_with(b"\x7fELF"), "sm_{capability}");
        for name in kernels::names() {
            // Each kernel's code is in a section of its own.
            let section = format!(".text.{name}\0");
            let found = memmem::find(&cubin, section.as_bytes());
            assert!(found.is_some(), "sm_{capability} lacks {name}");
        }
    }
}

#[test]
#[ignore = "scripts/test_cuda.sh installs the libraries"]
fn the_kernels_compile_to_ptx_for_a_card_yet_to_come() {
    let ptx = native::compile(990).unwrap_or_else(|error| panic!("{error}"));
    assert!(ptx.ends_with(b"\0"));
    assert!(String::from_utf8_lossy(&ptx).contains(".entry"));
}

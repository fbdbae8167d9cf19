//! Our own kernels, in CUDA C++.

/// The threads in each block of a launch.
pub const BLOCK: u32 = 256;

/// All of them, for NVRTC. It is C++17 and includes no header.
pub fn source() -> String {
    r#"struct Fill { float* to; }; extern "C" __global__ void fill(Fill k, unsigned items) { unsigned i = blockIdx.x * 256 + threadIdx.x; if (i < items) k.to[i] = 1; }"#.into()
}

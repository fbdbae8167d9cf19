//! Our own kernels, in CUDA C++. `device.cu` says what form they have.

/// The threads in each block of a launch.
pub const BLOCK: u32 = 256;

/// The threads of a warp.
pub(crate) const LANES: u32 = 32;

/// All but `device.cu`. They are the same for a card and for the host.
const PORTABLE: [&str; 8] = [
    include_str!("common.cu"),
    include_str!("elementwise.cu"),
    include_str!("reduce.cu"),
    include_str!("norm.cu"),
    include_str!("rows.cu"),
    include_str!("attention.cu"),
    include_str!("pool.cu"),
    include_str!("many.cu"),
];

/// All of them, for NVRTC. It is C++17 and includes no header.
pub fn source() -> String {
    include_str!("device.cu").to_owned() + &PORTABLE.concat()
}

/// The name of each.
pub fn names() -> Vec<String> {
    let exported = |line: &str| {
        let (kind, rest) = line.strip_prefix("EXPORT")?.split_once('(')?;
        let name = rest.split_once(',')?.0;
        Some(match kind.ends_with("VECTOR") {
            true => vec![format!("{name}_1"), format!("{name}_8")],
            false => vec![name.to_owned()],
        })
    };
    let lines = PORTABLE.iter().flat_map(|file| file.lines());
    lines.filter_map(exported).flatten().collect()
}

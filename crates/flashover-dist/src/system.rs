//! This host's name and network interfaces, which the standard library does not give.

#![allow(unsafe_code)]

use std::io;
use std::net::IpAddr;

#[cfg(unix)]
pub(crate) fn host_name() -> io::Result<String> {
    use std::ffi::{CStr, c_char, c_int};

    // SAFETY: this is POSIX's declaration.
    unsafe extern "C" {
        fn gethostname(name: *mut c_char, length: usize) -> c_int;
    }

    let mut name = [0_u8; 256];
    // SAFETY: `name` has that much room.
    if unsafe { gethostname(name.as_mut_ptr().cast(), name.len()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let name = CStr::from_bytes_until_nul(&name).map_err(io::Error::other)?;
    Ok(name.to_string_lossy().into_owned())
}

#[cfg(not(unix))]
pub(crate) fn host_name() -> io::Result<String> {
    std::env::var("COMPUTERNAME").map_err(io::Error::other)
}

/// An address of the network interface `name`, of IPv4 if it has one.
#[cfg(target_os = "linux")]
pub(crate) fn interface_address(name: &str) -> io::Result<Option<IpAddr>> {
    use std::ffi::{CStr, c_char, c_int, c_uint};
    use std::net::Ipv6Addr;

    const AF_INET: u16 = 2;
    const AF_INET6: u16 = 10;

    /// The first fields of `struct ifaddrs`.
    #[repr(C)]
    struct Entry {
        next: *const Entry,
        name: *const c_char,
        flags: c_uint,
        /// A `sockaddr`, which starts with its family. It may be null.
        address: *const u16,
    }

    // SAFETY: these match `ifaddrs.h`.
    unsafe extern "C" {
        fn getifaddrs(list: &mut *const Entry) -> c_int;
        fn freeifaddrs(list: *const Entry);
    }

    let mut found = Vec::new();
    // SAFETY: the list and all that it points to live until it is freed. The address lies at byte 4
    // of a `sockaddr_in`, and at byte 8 of a `sockaddr_in6`.
    unsafe {
        let mut list = std::ptr::null();
        if getifaddrs(&mut list) != 0 {
            return Err(io::Error::last_os_error());
        }
        let entries = std::iter::successors(list.as_ref(), |entry| entry.next.as_ref());
        for entry in entries.filter(|it| CStr::from_ptr(it.name).to_bytes() == name.as_bytes()) {
            found.push(match entry.address.as_ref() {
                Some(&AF_INET) => IpAddr::from(*entry.address.byte_add(4).cast::<[u8; 4]>()),
                Some(&AF_INET6) => IpAddr::from(*entry.address.byte_add(8).cast::<[u8; 16]>()),
                _ => continue,
            });
        }
        freeifaddrs(list);
    }
    // A link-local address needs a scope, which differs from host to host.
    found.retain(|it| !matches!(it, IpAddr::V6(it) if Ipv6Addr::is_unicast_link_local(it)));
    Ok(found.into_iter().min_by_key(IpAddr::is_ipv6))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn interface_address(_: &str) -> io::Result<Option<IpAddr>> {
    Err(io::Error::other(
        "interfaces are found by name on Linux only",
    ))
}

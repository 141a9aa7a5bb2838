//! Gives a sidecar of a pod what a container on Docker has to itself. It needs `SYS_ADMIN`.

use std::ffi::{c_char, c_int, c_long};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use super::check;

// SAFETY: the signatures are those of glibc and musl on 64-bit Linux. The function marked safe takes
// only an integer.
unsafe extern "C" {
    safe fn unshare(kinds: c_int) -> c_int;
    fn sethostname(name: *const c_char, length: usize) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
}

/// Moves this process to new network, UTS and IPC namespaces.
pub fn leave_pod(hostname: &str) -> io::Result<()> {
    const CLONE_NEWUTS: c_int = 0x0400_0000;
    const CLONE_NEWIPC: c_int = 0x0800_0000;
    const CLONE_NEWNET: c_int = 0x4000_0000;
    check(unshare(CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWNET))?;
    // SAFETY: the pointer and the length are those of one string.
    check(unsafe { sethostname(hostname.as_ptr().cast(), hostname.len()) }).map(drop)
}

/// A /proc that is mounted nowhere, and in which, unlike the container's, settings can be written.
pub fn open_proc() -> io::Result<File> {
    const SYS_FSOPEN: c_long = 430;
    const SYS_FSCONFIG: c_long = 431;
    const SYS_FSMOUNT: c_long = 432;
    const CLOEXEC: c_long = 1;
    const CREATE: c_long = 6;
    const NONE: c_long = 0;
    // SAFETY: the calls take a string that ends with a zero byte, integers and null pointers. Both
    // descriptors are new, so nothing else owns them.
    unsafe {
        let context = check(syscall(SYS_FSOPEN, c"proc".as_ptr(), CLOEXEC) as c_int)?;
        let context = File::from_raw_fd(context);
        let fd = c_long::from(context.as_raw_fd());
        check(syscall(SYS_FSCONFIG, fd, CREATE, NONE, NONE, NONE) as c_int)?;
        let root = check(syscall(SYS_FSMOUNT, fd, CLOEXEC, NONE) as c_int)?;
        Ok(File::from_raw_fd(root))
    }
}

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

/// The numbers of `clone`, `unshare`, `bpf` and `perf_event_open`, after each `AUDIT_ARCH_` value.
const CALLS: [(u32, [u32; 4]); 2] = if super::IS_ARM {
    [
        (0xc000_00b7, [220, 97, 280, 241]),
        (0x4000_0028, [120, 337, 386, 364]),
    ]
} else {
    [
        (0xc000_003e, [56, 272, 321, 298]),
        (0x4000_0003, [120, 310, 357, 336]),
    ]
};

/// A runtime's seccomp profile allows more in a container that has `SYS_ADMIN`, even once that is given
/// up. This takes back what needs no capability: above all user namespaces, in which one may mount.
pub fn forbid_more() -> io::Result<()> {
    /// `struct sock_filter`.
    #[repr(C)]
    struct Step(u16, u8, u8, u32);
    /// `struct sock_fprog`.
    #[repr(C)]
    struct Program(u16, *const Step);
    const PR_SET_SECCOMP: c_int = 22;
    const FILTER: c_long = 2;
    const CLONE3: u32 = 435;
    const CLONE_NEWUSER: u32 = 0x1000_0000;
    const X32: u32 = 0x4000_0000;
    let (load, and, if_equal, if_any_bit, answer) = (0x20, 0x54, 0x15, 0x45, 0x06);
    let (number, arch, first_argument) = (0, 4, 16);
    let (allow, not_permitted, no_such_call) = (0x7fff_0000, 0x5_0001, 0x5_0026);
    let mut steps = Vec::new();
    for (known_arch, [clone, unshare, bpf, perf]) in CALLS {
        steps.extend([
            Step(load, 0, 0, arch),
            Step(if_equal, 0, 12, known_arch),
            Step(load, 0, 0, number),
            Step(and, 0, 0, !X32),
            // Its flags cannot be read here, and programs fall back on `clone`.
            Step(if_equal, 8, 0, CLONE3),
            Step(if_equal, 6, 0, unshare),
            Step(if_equal, 5, 0, bpf),
            Step(if_equal, 4, 0, perf),
            Step(if_equal, 0, 2, clone),
            Step(load, 0, 0, first_argument),
            Step(if_any_bit, 1, 0, CLONE_NEWUSER),
            Step(answer, 0, 0, allow),
            Step(answer, 0, 0, not_permitted),
            Step(answer, 0, 0, no_such_call),
        ]);
    }
    steps.push(Step(answer, 0, 0, not_permitted));
    let program = Program(steps.len() as u16, steps.as_ptr());
    // SAFETY: the program points to as many steps as it says, and the kernel copies them.
    check(unsafe { super::c::prctl(PR_SET_SECCOMP, FILTER, &raw const program) }).map(drop)
}

//! The calls into the C library that `std` does not wrap. The numbers are Linux's, and the same on
//! x86-64 and Arm unless a `cfg` says otherwise.

pub mod mounts;
pub mod namespaces;
pub mod privileges;

use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::fs::File;
use std::io;
use std::net::SocketAddrV4;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

pub const SIGINT: c_int = 2;
pub const SIGKILL: c_int = 9;
pub const SIGCONT: c_int = 18;
pub const SIGSTOP: c_int = 19;
const SIGPIPE: c_int = 13;
const SIGCHLD: c_int = 17;

pub const POLLIN: i16 = 1;
pub const POLLOUT: i16 = 4;

pub const O_NOCTTY: c_int = 0o400;
pub const O_NONBLOCK: c_int = 0o4000;
const IS_ARM: bool = cfg!(target_arch = "aarch64");
pub const O_DIRECTORY: c_int = if IS_ARM { 0o40000 } else { 0o200000 };
pub const O_NOFOLLOW: c_int = if IS_ARM { 0o100000 } else { 0o400000 };
const O_CLOEXEC: c_int = 0o2000000;

const PR_SET_DUMPABLE: c_int = 4;
pub const RLIMIT_RSS: c_int = 5;
pub const RLIMIT_LOCKS: c_int = 10;

/// As the target of `signal`: every process in the container but the guest.
pub const EVERYONE: i32 = -1;

#[repr(C)]
pub struct PollFd {
    pub fd: RawFd,
    pub events: i16,
    pub revents: i16,
}

/// `struct msghdr`.
#[repr(C)]
struct MessageHeader {
    address: [usize; 2],
    pieces: *mut [usize; 2],
    n_pieces: usize,
    control: *mut PassedFile,
    control_bytes: usize,
    flags: c_int,
}

/// A `struct cmsghdr` of the kind `SCM_RIGHTS`, with one descriptor.
#[repr(C)]
struct PassedFile {
    length: usize,
    level_and_kind: [c_int; 2],
    fd: RawFd,
}

type SignalSet = [u64; 16];

mod c {
    use super::{MessageHeader, PollFd, SignalSet, c_char, c_int, c_ulong, c_void};

    // SAFETY: the signatures are those of glibc and musl on 64-bit Linux. The functions marked
    // safe take only integers, or references to memory of the size that they use.
    unsafe extern "C" {
        pub safe fn _exit(code: c_int) -> !;
        pub safe fn kill(pid: i32, signal: c_int) -> c_int;
        pub safe fn getgid() -> u32;
        pub safe fn setsid() -> i32;
        pub safe fn umask(mask: u32) -> u32;
        pub safe fn setresuid(real: u32, effective: u32, saved: u32) -> c_int;
        pub safe fn setresgid(real: u32, effective: u32, saved: u32) -> c_int;
        pub safe fn waitpid(pid: i32, status: &mut c_int, options: c_int) -> i32;
        pub safe fn getrlimit(resource: c_int, limits: &mut [u64; 2]) -> c_int;
        pub safe fn setrlimit(resource: c_int, limits: &[u64; 2]) -> c_int;
        pub safe fn sigprocmask(how: c_int, set: &SignalSet, old: Option<&mut SignalSet>) -> c_int;
        pub safe fn signalfd(fd: c_int, set: &SignalSet, flags: c_int) -> c_int;
        pub safe fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int;
        pub safe fn capget(header: &mut [u32; 2], sets: &mut [[u32; 3]; 2]) -> c_int;
        pub safe fn capset(header: &mut [u32; 2], sets: &[[u32; 3]; 2]) -> c_int;
        pub safe fn fallocate(fd: c_int, mode: c_int, offset: u64, length: u64) -> c_int;
        pub fn statvfs(path: *const c_char, counts: &mut [u64; 16]) -> c_int;
        #[cfg(target_env = "gnu")]
        pub safe fn mallopt(option: c_int, value: c_int) -> c_int;
        pub fn dup2(from: c_int, to: c_int) -> c_int;
        pub fn fork() -> i32;
        pub fn signal(signal: c_int, handler: usize) -> usize;
        pub fn setgroups(count: usize, groups: *const u32) -> c_int;
        pub fn poll(fds: *mut PollFd, count: c_ulong, millis: c_int) -> c_int;
        pub fn prctl(option: c_int, ...) -> c_int;
        pub fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
        pub fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
        pub fn llistxattr(path: *const c_char, names: *mut c_char, size: usize) -> isize;
        pub fn utimensat(dir: c_int, path: *const c_char, times: &[i64; 4], flags: c_int) -> c_int;
        pub fn fnmatch(pattern: *const c_char, text: *const c_char, flags: c_int) -> c_int;
        pub fn sendmsg(fd: c_int, message: &MessageHeader, flags: c_int) -> isize;
        pub fn recvmsg(fd: c_int, message: &mut MessageHeader, flags: c_int) -> isize;
        pub fn getsockopt(
            fd: c_int,
            level: c_int,
            name: c_int,
            value: *mut c_void,
            length: &mut u32,
        ) -> c_int;
    }
}

pub fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(result)
}

/// Puts this process out of the reach of root in the container.
pub fn shield() -> io::Result<()> {
    const SIG_IGN: usize = 1;
    // Nobody's ids match a process whose own differ, so nobody may lower its resource limits.
    // A user namespace may lack the group, and the guest works without it.
    c::setresgid(0, 0, 65534);
    // SAFETY: this option takes one integer. It closes /proc/PID/{fd,mem,environ} and ptrace.
    check(unsafe { c::prctl(PR_SET_DUMPABLE, 0 as c_ulong) })?;
    // From inside its container, PID 1 gets only the signals that it has a handler for.
    default_signals()?;
    // SAFETY: no handler is installed.
    unsafe { c::signal(SIGPIPE, SIG_IGN) };
    c::umask(0o022);
    Ok(())
}

/// Undoes what being a setgid program did, for a process that works for the agent.
pub fn unshield() -> io::Result<()> {
    let group = c::getgid();
    check(c::setresgid(group, group, group))?;
    // SAFETY: this option takes one integer.
    check(unsafe { c::prctl(PR_SET_DUMPABLE, 1 as c_ulong) }).map(drop)
}

/// By itself glibc gives a transfer's buffers back after each round, and faults them in again.
pub fn keep_freed_buffers() {
    #[cfg(target_env = "gnu")]
    {
        const M_TRIM_THRESHOLD: c_int = -1;
        const M_MMAP_THRESHOLD: c_int = -3;
        c::mallopt(M_TRIM_THRESHOLD, 2 << 20);
        c::mallopt(M_MMAP_THRESHOLD, 1 << 20);
    }
}

pub fn default_signals() -> io::Result<()> {
    const SIG_DFL: usize = 0;
    for signal in 1..=64 {
        // SAFETY: no handler is installed. The signals that cannot be changed just fail.
        unsafe { c::signal(signal, SIG_DFL) };
    }
    block_signals(&[0; 16])
}

fn block_signals(set: &SignalSet) -> io::Result<()> {
    const SIG_SETMASK: c_int = 2;
    check(c::sigprocmask(SIG_SETMASK, set, None)).map(drop)
}

/// A file that can be read whenever a child has ended.
pub fn child_signals() -> io::Result<File> {
    let mut set = [0; 16];
    set[0] = 1 << (SIGCHLD - 1);
    block_signals(&set)?;
    let fd = check(c::signalfd(-1, &set, O_NONBLOCK | O_CLOEXEC))?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

/// Sets the time of the last change and access. It does not follow a link.
pub fn set_modified(path: &std::path::Path, time: Duration) -> io::Result<()> {
    const AT_FDCWD: c_int = -100;
    const AT_SYMLINK_NOFOLLOW: c_int = 0x100;
    let path = std::ffi::CString::new(path.as_os_str().as_encoded_bytes())?;
    let (seconds, nanos) = (time.as_secs().cast_signed(), time.subsec_nanos().into());
    let times = [seconds, nanos, seconds, nanos];
    // SAFETY: the path ends in a NUL, and a `struct timespec` is two words long.
    check(unsafe { c::utimensat(AT_FDCWD, path.as_ptr(), &times, AT_SYMLINK_NOFOLLOW) }).map(drop)
}

/// What an ordinary user may still write to the container's root. None is left without inodes.
pub fn free_bytes() -> io::Result<u64> {
    let mut counts = [0; 16];
    // SAFETY: the path ends in a NUL, and `struct statvfs` is 14 words long.
    check(unsafe { c::statvfs(c"/".as_ptr(), &mut counts) })?;
    let [_, block_bytes, _, _, blocks_free, inodes, inodes_free, ..] = counts;
    let has_inodes = inodes == 0 || inodes_free > 0;
    Ok(blocks_free.saturating_mul(block_bytes) * u64::from(has_inodes))
}

/// Frees the room that part of a file takes, where the file system can.
pub fn punch_hole(file: &File, offset: u64, length: u64) {
    const KEEP_SIZE_AND_PUNCH_HOLE: c_int = 3;
    c::fallocate(file.as_raw_fd(), KEEP_SIZE_AND_PUNCH_HOLE, offset, length);
}

/// A child that has ended, and its exit code as a shell reports it.
pub fn reap() -> Option<(i32, i32)> {
    const WNOHANG: c_int = 1;
    let mut status = 0;
    let pid = c::waitpid(-1, &mut status, WNOHANG);
    let code = match status & 0x7f {
        0 => (status >> 8) & 0xff,
        signal => 128 + signal,
    };
    (pid > 0).then_some((pid, code))
}

/// Runs `child` in a new process, which ends with code 127 if that returns.
pub fn fork(child: impl FnOnce()) -> io::Result<i32> {
    // SAFETY: the guest has one thread, so the child inherits no lock that is held.
    let pid = check(unsafe { c::fork() })?;
    if pid == 0 {
        child();
        c::_exit(127);
    }
    Ok(pid)
}

/// A target that has gone is no error.
pub fn signal(target: i32, signal: c_int) {
    c::kill(target, signal);
}

/// Those of the file's extended attributes, each ending in a zero byte. Empty on any failure.
pub fn attribute_names(path: &std::path::Path) -> Vec<u8> {
    let Ok(path) = std::ffi::CString::new(path.as_os_str().as_encoded_bytes()) else {
        return Vec::new();
    };
    let mut names = vec![0; 1024];
    // SAFETY: the path ends in a NUL, and the pointer and the size are those of one slice.
    let size = unsafe { c::llistxattr(path.as_ptr(), names.as_mut_ptr().cast(), names.len()) };
    names.truncate(size.try_into().unwrap_or(0));
    names
}

/// Points standard output and standard error at /dev/null.
pub fn discard_output() -> io::Result<()> {
    let null = File::options().write(true).open("/dev/null")?;
    for fd in [1, 2] {
        // SAFETY: these two stay open, and nothing in the guest owns them.
        check(unsafe { c::dup2(null.as_raw_fd(), fd) })?;
    }
    Ok(())
}

pub fn start_session() -> io::Result<()> {
    check(c::setsid()).map(drop)
}

pub fn become_user(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    // SAFETY: the pointer and the count are those of one slice.
    check(unsafe { c::setgroups(groups.len(), groups.as_ptr()) })?;
    check(c::setresgid(gid, gid, gid))?;
    check(c::setresuid(uid, uid, uid)).map(drop)
}

pub fn hard_limit(resource: c_int) -> u64 {
    let mut limits = [u64::MAX; 2];
    c::getrlimit(resource, &mut limits);
    limits[1]
}

pub fn set_limit(resource: c_int, limit: u64) -> io::Result<()> {
    check(c::setrlimit(resource, &[limit; 2])).map(drop)
}

/// A failure leaves every `revents` as it was, which callers take as nothing being ready.
pub fn poll(fds: &mut [PollFd], timeout: Option<Duration>) {
    let millis = timeout.map_or(-1, |timeout| {
        c_int::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(c_int::MAX)
    });
    // SAFETY: the pointer and the count are those of one slice.
    unsafe { c::poll(fds.as_mut_ptr(), fds.len() as c_ulong, millis) };
}

pub fn set_nonblocking(file: &impl AsRawFd) -> io::Result<()> {
    const F_SETFL: c_int = 4;
    // SAFETY: this command takes one integer.
    check(unsafe { c::fcntl(file.as_raw_fd(), F_SETFL, O_NONBLOCK) }).map(drop)
}

/// The process that made the other end of a Unix socket.
pub fn peer_pid(socket: &impl AsRawFd) -> io::Result<i32> {
    const SOL_SOCKET: c_int = 1;
    const SO_PEERCRED: c_int = 17;
    let mut credentials = [0_i32; 3];
    let mut length = size_of_val(&credentials) as u32;
    let (fd, value) = (socket.as_raw_fd(), credentials.as_mut_ptr().cast());
    // SAFETY: `value` has room for `length` bytes.
    check(unsafe { c::getsockopt(fd, SOL_SOCKET, SO_PEERCRED, value, &mut length) })?;
    Ok(credentials[0])
}

/// Calls `transfer` with a message of one byte and, unless `fd` is None, one descriptor.
fn with_message(
    mut byte: u8,
    fd: Option<RawFd>,
    transfer: impl FnOnce(&mut MessageHeader) -> isize,
) -> io::Result<(u8, RawFd)> {
    // Without the padding at its end, which has room for a second descriptor.
    let length = std::mem::offset_of!(PassedFile, fd) + size_of::<RawFd>();
    let mut passed = PassedFile {
        length,
        level_and_kind: [1, 1],
        fd: fd.unwrap_or(-1),
    };
    let mut piece = [(&raw mut byte).expose_provenance(), 1];
    let mut header = MessageHeader {
        address: [0; 2],
        pieces: &raw mut piece,
        n_pieces: 1,
        control: &raw mut passed,
        control_bytes: fd.map_or(0, |_| length),
        flags: 0,
    };
    match check(transfer(&mut header) as c_int)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok((byte, passed.fd)),
    }
}

/// Sends a byte over a Unix socket, and with it the open file.
pub fn send_file(socket: &impl AsRawFd, byte: u8, file: Option<&File>) -> io::Result<()> {
    // SAFETY: the header points to buffers of the sizes that it names.
    let send = |header: &mut MessageHeader| unsafe { c::sendmsg(socket.as_raw_fd(), header, 0) };
    with_message(byte, file.map(File::as_raw_fd), send).map(drop)
}

pub fn receive_file(socket: &impl AsRawFd) -> io::Result<(u8, Option<File>)> {
    const MSG_CMSG_CLOEXEC: c_int = 0x4000_0000;
    let (byte, fd) = with_message(0, Some(-1), |header| {
        // SAFETY: the header points to buffers of the sizes that it names.
        unsafe { c::recvmsg(socket.as_raw_fd(), header, MSG_CMSG_CLOEXEC) }
    })?;
    // SAFETY: a descriptor that the kernel has put there is new, so nothing else owns it.
    Ok((byte, (fd >= 0).then(|| unsafe { File::from_raw_fd(fd) })))
}

/// Where a connection was going before it was redirected.
pub fn original_destination(socket: &impl AsRawFd) -> io::Result<SocketAddrV4> {
    const SOL_IP: c_int = 0;
    const SO_ORIGINAL_DST: c_int = 80;
    let mut address = [0_u8; 16];
    let mut length = size_of_val(&address) as u32;
    let (fd, value) = (socket.as_raw_fd(), address.as_mut_ptr().cast());
    // SAFETY: `value` has room for `length` bytes.
    check(unsafe { c::getsockopt(fd, SOL_IP, SO_ORIGINAL_DST, value, &mut length) })?;
    let [_, _, high, low, a, b, c, d, ..] = address;
    let port = u16::from_be_bytes([high, low]);
    Ok(SocketAddrV4::new([a, b, c, d].into(), port))
}

/// A socket on which a call fails where it would wait.
pub fn socket(domain: c_int, kind: c_int, protocol: c_int) -> io::Result<OwnedFd> {
    let fd = check(c::socket(domain, kind | O_NONBLOCK | O_CLOEXEC, protocol))?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Takes the right to change the network from this process and all that it starts, for good.
pub fn renounce_net_admin() -> io::Result<()> {
    const CAP_NET_ADMIN: c_ulong = 12;
    take_capability(CAP_NET_ADMIN, 0)
}

/// Takes raw sockets from all that this process starts. It keeps them itself.
pub fn withhold_net_raw() -> io::Result<()> {
    const CAP_NET_RAW: c_ulong = 13;
    take_capability(CAP_NET_RAW, 2)
}

/// Of the effective, permitted and inheritable sets, the first `n_spared` keep it.
fn take_capability(number: c_ulong, n_spared: usize) -> io::Result<()> {
    const PR_CAPBSET_DROP: c_int = 24;
    const VERSION_3: u32 = 0x2008_0522;
    // SAFETY: this option takes one integer.
    check(unsafe { c::prctl(PR_CAPBSET_DROP, number) })?;
    // Older engines also make it inheritable, which the bounding set does not limit.
    let (mut header, mut sets) = ([VERSION_3, 0], [[0; 3]; 2]);
    check(c::capget(&mut header, &mut sets))?;
    for set in &mut sets[0][n_spared..] {
        *set &= !(1 << number);
    }
    check(c::capset(&mut header, &sets)).map(drop)
}

/// Unlocks the terminal behind a new /dev/ptmx, and returns its number in /dev/pts.
pub fn unlock_terminal(master: &File) -> io::Result<u32> {
    const TIOCSPTLCK: c_ulong = 0x4004_5431;
    const TIOCGPTN: c_ulong = 0x8004_5430;
    let mut number = 0_u32;
    for request in [TIOCSPTLCK, TIOCGPTN] {
        // SAFETY: the first request reads one 32-bit integer, and the second writes one.
        check(unsafe { c::ioctl(master.as_raw_fd(), request, &raw mut number) })?;
    }
    Ok(number)
}

pub fn resize_terminal(terminal: &File, rows: u16, columns: u16) -> io::Result<()> {
    const TIOCSWINSZ: c_ulong = 0x5414;
    let size = [rows, columns, 0, 0];
    // SAFETY: the request reads four 16-bit integers.
    check(unsafe { c::ioctl(terminal.as_raw_fd(), TIOCSWINSZ, size.as_ptr()) }).map(drop)
}

/// Makes it the controlling terminal of this process's session.
pub fn adopt_terminal(terminal: &File) -> io::Result<()> {
    const TIOCSCTTY: c_ulong = 0x540e;
    // SAFETY: the request takes one integer.
    check(unsafe { c::ioctl(terminal.as_raw_fd(), TIOCSCTTY, 0 as c_ulong) }).map(drop)
}

/// Whether a shell pattern matches. Its wildcards match slashes too.
pub fn matches(pattern: &CStr, text: &CStr) -> bool {
    // SAFETY: both strings end with a zero byte.
    unsafe { c::fnmatch(pattern.as_ptr(), text.as_ptr(), 0) == 0 }
}

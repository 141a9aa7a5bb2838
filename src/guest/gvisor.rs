//! gVisor, a kernel in user space that some engines run containers on. It lacks parts of Linux.

use std::path::Path;
use std::sync::LazyLock;

/// Each process there takes several of the tasks that the engine allows the whole sandbox.
pub const TASKS_PER_PROCESS: u64 = 4;

pub fn is_the_kernel() -> bool {
    static IS_SO: LazyLock<bool> = LazyLock::new(|| {
        let signs = ["/proc/sentry-meminfo", "/proc/gvisor"];
        signs.iter().any(|sign| Path::new(sign).exists())
    });
    *IS_SO
}

/// Why a call for nftables failed.
pub fn explain_nftables(error: impl std::fmt::Display) -> String {
    match is_the_kernel() {
        true => "it runs on gVisor, which has no nftables".to_owned(),
        false => error.to_string(),
    }
}

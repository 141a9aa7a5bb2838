//! The guest's program: one of those built into bench, or the one that `BENCH_GUEST` names.

use std::borrow::Cow;
use std::path::Path;

use crate::problem::Problem;
use crate::sandbox::Arch;
use crate::text::sha256;

/// Directly below the root, since the agent could rename any directory above a mount and put
/// its own program where the runner starts `guest attach`.
pub const MOUNT_POINT: &str = "/.bench";

static BUILT_IN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));
/// For the other architecture. It may be empty.
static OTHER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/other-guest"));

/// A setgid program is closed to other processes from its first instruction. Any group but
/// root's does that.
pub const NOGROUP: u64 = 65534;

pub struct GuestProgram {
    pub bytes: Cow<'static, [u8]>,
    pub digest: String,
}

pub fn find(arch: Arch) -> Result<GuestProgram, Problem> {
    let prebuilt = std::env::var_os("BENCH_GUEST").filter(|path| !path.is_empty());
    load(arch, prebuilt.as_ref().map(Path::new))
}

fn load(arch: Arch, prebuilt: Option<&Path>) -> Result<GuestProgram, Problem> {
    let (name, machine) = match arch {
        Arch::X86_64 => ("x86_64", 62_u16),
        Arch::Aarch64 => ("aarch64", 183),
    };
    let target = format!("{name}-unknown-linux-musl");
    let build_it = format!(
        "In bench's source, run `rustup target add {target}` and `cargo build --release --example \
         guest --target {target} --config 'target.{target}.linker=\"rust-lld\"'`, then set \
         BENCH_GUEST to target/{target}/release/examples/guest."
    );
    let fits = |program: &[u8]| {
        program.starts_with(b"\x7fELF") && program.get(18..20) == Some(&machine.to_le_bytes())
    };
    let (bytes, digest) = match prebuilt {
        None if fits(BUILT_IN) => (
            Cow::Borrowed(BUILT_IN),
            env!("BENCH_GUEST_DIGEST").to_owned(),
        ),
        None if fits(OTHER) => (
            Cow::Borrowed(OTHER),
            env!("BENCH_OTHER_GUEST_DIGEST").to_owned(),
        ),
        None => {
            let cause = format!("this build of bench has no guest program for the engine's {name}");
            return Err(Problem::new(cause, build_it));
        }
        Some(path) => {
            let problem = |cause: String| Problem::new(cause, &build_it).in_file(path);
            let program = std::fs::read(path)
                .map_err(|error| problem(format!("cannot read BENCH_GUEST: {error}")))?;
            if !fits(&program) {
                return Err(problem(format!(
                    "BENCH_GUEST is not a Linux program for the engine's {name}"
                )));
            }
            let digest = sha256(&program);
            (Cow::Owned(program), digest)
        }
    };
    Ok(GuestProgram { bytes, digest })
}

#[cfg(test)]
mod tests;

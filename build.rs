//! Builds the guest as a static Linux program, for `bench` to embed.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use sha2::{Digest, Sha256};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/guest");
    // The converter embeds whole folders of it, and the compiler would not notice a new file.
    println!("cargo::rerun-if-changed=swe");
    let program = PathBuf::from(env::var("OUT_DIR")?).join("guest");
    let own = env::var("TARGET")?;
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    let musl = format!("{arch}-unknown-linux-musl");

    // Rust's musl targets bring their C library and need no linker of the system's.
    let mut attempts = vec![(musl.clone(), Some("rust-lld".to_owned()))];
    if own.contains("-linux-") {
        attempts.insert(0, (own.clone(), env::var("RUSTC_LINKER").ok()));
        // A release is linked by zig, which has no static glibc. The system's compiler does.
        if own == env::var("HOST")? && attempts[0].1.is_some() {
            attempts.insert(0, (own, None));
        }
    }
    let mut failures = Vec::new();
    let built = attempts.iter().any(|(target, linker)| {
        compile(target, linker.as_deref(), &program)
            .map_err(|failure| failures.push(failure.to_string()))
            .is_ok()
    });
    println!("cargo::rerun-if-env-changed=BENCH_RELEASE");
    if !built && env::var_os("BENCH_RELEASE").is_some() {
        eprintln!("{}", failures.join("\n"));
        return Err(format!("a release needs its guest. Run `rustup target add {musl}`").into());
    }
    if !built {
        // Commands that start no container still work, and BENCH_GUEST can supply the program.
        fs::write(&program, [])?;
        for line in failures.iter().flat_map(|text| text.lines().take(20)) {
            println!("cargo::warning={line}");
        }
        println!(
            "cargo::warning=bench cannot run trials without its guest program. Run `rustup target \
             add {musl}` and build again, or set BENCH_GUEST to a prebuilt one."
        );
        // A path that never exists makes cargo try again in the next build.
        println!("cargo::rerun-if-changed={}.missing", program.display());
    }
    let digest = hex::encode(Sha256::digest(fs::read(&program)?));
    println!("cargo::rustc-env=BENCH_GUEST_DIGEST={digest}");
    provide_other(&arch, &program.with_file_name("other-guest"))
}

/// The guest for an engine of the other architecture. It stays empty where Rust lacks that target.
fn provide_other(own_arch: &str, program: &Path) -> Result<(), Box<dyn Error>> {
    let arch = match own_arch {
        "aarch64" => "x86_64",
        _ => "aarch64",
    };
    let target = format!("{arch}-unknown-linux-musl");
    println!("cargo::rerun-if-env-changed=BENCH_OTHER_GUEST");
    if let Some(prebuilt) = env::var_os("BENCH_OTHER_GUEST") {
        println!("cargo::rerun-if-changed={}", prebuilt.display());
        fs::copy(prebuilt, program)?;
    } else {
        let ask = ["--print", "sysroot"];
        let sysroot = Command::new(env::var("RUSTC")?).args(ask).output()?.stdout;
        let libraries = Path::new(String::from_utf8(sysroot)?.trim()).join("lib/rustlib");
        // `rustup target add` writes to it.
        let list = libraries.join("components");
        if list.exists() {
            println!("cargo::rerun-if-changed={}", list.display());
        }
        fs::write(program, [])?;
        if libraries.join(&target).exists()
            && let Err(failure) = compile(&target, Some("rust-lld"), program)
        {
            if env::var_os("BENCH_RELEASE").is_some() {
                return Err(failure);
            }
            fs::write(program, [])?;
            println!("cargo::warning=bench gets no guest for {arch}: Rust cannot link {target}");
        }
    }
    let digest = hex::encode(Sha256::digest(fs::read(program)?));
    println!("cargo::rustc-env=BENCH_OTHER_GUEST_DIGEST={digest}");
    Ok(())
}

fn compile(target: &str, linker: Option<&str>, program: &Path) -> Result<(), Box<dyn Error>> {
    let output = Command::new(env::var("RUSTC")?)
        .args(["src/guest/main.rs", "--crate-name=guest", "--edition=2024"])
        .args(["--target", target, "-Ctarget-feature=+crt-static"])
        .args(["-Copt-level=s", "-Cpanic=abort", "-Clto", "-Cstrip=symbols"])
        .args(linker.map(|linker| format!("-Clinker={linker}")))
        .arg("-o")
        .arg(program)
        .output()?;
    if output.status.success() {
        return Ok(());
    }
    Err(format!("for {target}: {}", String::from_utf8_lossy(&output.stderr)).into())
}

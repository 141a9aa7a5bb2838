//! Making an agent's bundle on a bare machine and on a disk like macOS's, and `bench doctor`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use walkdir::WalkDir;

use crate::support::{Ran, Server, Workspace, assert_has, checkout};

const MICROMAMBA: &str = "micromamba-2.9.0-0.tar.bz2";
const AGENT: &str = r#"
run.command = ["{program}"]
model = { api = "openai", required = true }
program.file = "mine"
[program.bundle]
version = "1.0.0"
runtime = ["terminals", "python=3.12", "pure"]
npm = ["mine@{version}"]
launch = "true"
"#;

/// A mounted disk that ignores letter case.
struct CaselessDisk(Child);

impl CaselessDisk {
    fn mount(backing: &Path, place: &Path) -> Self {
        for dir in [backing, place] {
            fs::create_dir(dir).unwrap();
        }
        let mut child = Command::new("/usr/bin/python3")
            .arg(checkout("tests/support/caseless_disk.py"))
            .args([backing, place])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let disk = Self(child);
        assert_eq!(output.lines().next().unwrap().unwrap(), "mounted");
        disk
    }
}

impl Drop for CaselessDisk {
    fn drop(&mut self) {
        // This closes its input, on which it unmounts.
        _ = self.0.wait();
    }
}

fn find(dir: &Path, name: &str) -> Option<PathBuf> {
    let mut below = WalkDir::new(dir).into_iter().flatten();
    Some(below.find(|it| it.file_name() == name)?.into_path())
}

/// The real package, from the cache of the machine's own micromamba.
fn micromambas_package(space: &Workspace) -> PathBuf {
    let create = "create -q -y -c conda-forge --download-only --no-deps --prefix ./unused \
        micromamba=2.9.0=0";
    let micromamba = |args: &str| Ran::of(space.command("micromamba").args(args.split(' ')));
    micromamba(create).expect(0);
    let info = micromamba("info --json").expect(0).json();
    let mut caches = info["package cache"].as_array().unwrap().iter();
    let found = caches.find_map(|dir| find(Path::new(dir.as_str()?), MICROMAMBA));
    found.unwrap()
}

/// Each entry's mode, and its text or its target.
fn bundle_in(cache: &Path) -> BTreeMap<PathBuf, (u32, String)> {
    let file = fs::File::open(find(&cache.join("agents"), "bundle.tar").unwrap()).unwrap();
    let mut entries = BTreeMap::new();
    for entry in tar::Archive::new(file).entries().unwrap() {
        let mut entry = entry.unwrap();
        let target = entry.link_name().unwrap().unwrap_or_default();
        let mut text = target.display().to_string();
        entry.read_to_string(&mut text).unwrap();
        let mode = entry.header().mode().unwrap();
        entries.insert(entry.path().unwrap().into_owned(), (mode, text));
    }
    entries
}

#[test]
#[ignore = "needs micromamba"]
fn like_other_agents_a_bundle_is_made_with_no_tools_and_is_the_same_on_a_disk_that_ignores_case() {
    let space = Workspace::new();
    let script = checkout("tests/support/conda_channel.py");
    let served = space.path("channels");
    let channel = Server::start(
        &space,
        &[
            "python3",
            script.to_str().unwrap(),
            served.to_str().unwrap(),
        ],
    );
    fs::write(space.path("mine.toml"), AGENT).unwrap();
    fs::create_dir(space.path("bin")).unwrap();
    let doctor = |cache: &str| {
        let mut command = space.bench(&["doctor", "--agent=./mine.toml"]);
        (command.env("PATH", space.path("bin")))
            .env("BENCH_CACHE_DIR", space.path(cache))
            .env("MAMBA_CHANNEL_ALIAS", &channel.url)
            .env("MAMBA_ROOT_PREFIX", space.path("mamba"));
        Ran::of(&mut command)
    };

    let real = micromambas_package(&space);
    let platform = match cfg!(target_arch = "aarch64") {
        true => "linux-aarch64",
        false => "linux-64",
    };
    let published = served.join("conda-forge").join(platform).join(MICROMAMBA);
    fs::write(&published, "another file").unwrap();
    let refused = doctor("cache").expect(2).stdout;
    assert_has(&refused, &["cannot fetch micromamba", "its SHA-256 is"]);
    fs::copy(real, published).unwrap();
    let checks = doctor("cache").expect(0).stdout;
    assert_has(&checks, &["mine 1.0.0", "note   model   not checked"]);
    let usual = bundle_in(&space.path("cache"));
    let text = |path: &str| usual[Path::new(path)].1.as_str();
    assert_eq!(text("npm-ran"), "install\n");
    assert_eq!(text("runtime/share/terminfo/h/hp"), "lower");
    let upper = text("runtime/share/terminfo/h/HP");
    assert_eq!(upper, "upper, in /opt/bench/agent/runtime");

    let _disk = CaselessDisk::mount(&space.path("backing"), &space.path("disk"));
    // It is on PATH this time, so that it need not be unpacked again.
    let tools = fs::read_dir(space.path("cache/tools")).unwrap().next();
    let own = tools.unwrap().unwrap().path();
    let own = own.join("micromamba/2.9.0/micromamba");
    symlink(own, space.path("bin/micromamba")).unwrap();
    doctor("disk").expect(0);
    assert!(space.path("disk/AGENTS").exists());
    assert_eq!(bundle_in(&space.path("disk")), usual);

    fs::write(space.path("mine.toml"), AGENT.replace("pure", "typo")).unwrap();
    for cache in ["cache", "disk"] {
        assert_has(&doctor(cache).expect(2).stdout, &["typo", "does not exist"]);
    }
}

#[test]
fn doctor_says_when_another_bench_is_first_on_the_path() {
    let space = Workspace::new();
    let [ours, theirs] = ["ours", "theirs"].map(|name| {
        fs::create_dir(space.path(name)).unwrap();
        space.path(name).join("bench")
    });
    symlink(env!("CARGO_BIN_EXE_bench"), &ours).unwrap();
    fs::write(&theirs, "#!/bin/sh\n").unwrap();
    fs::set_permissions(&theirs, fs::Permissions::from_mode(0o755)).unwrap();
    let doctor = |programs: [&PathBuf; 2]| {
        let path = std::env::join_paths(programs.map(|it| it.parent().unwrap())).unwrap();
        let ran = Ran::of(space.bench(&["doctor"]).env("PATH", path));
        ran.expect(0).stdout
    };
    let note = format!("another `bench` is first on PATH: {}", theirs.display());
    assert_has(&doctor([&theirs, &ours]), &[note.as_str()]);
    assert!(!doctor([&ours, &theirs]).contains("another"));
}

#[test]
fn doctor_needs_no_model_for_one_of_harbors_agents() {
    let checks = Workspace::new().exec(&["doctor", "--agent=terminus-2"]);
    assert_has(&checks.expect(0).stdout, &["+harbor.0.26.0", "not checked"]);
}

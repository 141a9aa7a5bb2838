use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use flate2::write::GzEncoder;
use futures_util::future::join_all;
use tempfile::TempDir;

use super::*;
use crate::agent::definition::Definition;

const GLIBC: Platform = Platform {
    arch: Arch::X86_64,
    libc: Libc::Glibc,
};
const MUSL: Platform = Platform {
    libc: Libc::Musl,
    ..GLIBC
};

/// Stand-ins for npm and pip, which hand out the files beside them and log each download.
const NPM: &str = r#"
name=${2##*linux-}
if [ "$1" = view ]; then exec cat "$here/latest"; fi
echo "$name" >>"$here/downloads"
[ -f "$here/$name" ] || { echo "no matching version" >&2; exit 1; }
cp "$here/$name" package.tgz
"#;
const PIP: &str = r#"echo "$2" >>"$here/downloads"; cp "$here/wheel" package.whl"#;

/// An x86-64 ELF file that holds only its loader's path and its version.
fn program(libc: Libc, version: &str) -> Vec<u8> {
    let loader = match libc {
        Libc::Glibc => "/lib64/ld-linux-x86-64.so.2",
        Libc::Musl => "/lib/ld-musl-x86_64.so.1",
    };
    let mut bytes = b"\x7fELF\x02\x01\x01".to_vec();
    bytes.resize(120, 0);
    let header = [(18, 62), (32, 64), (54, 56), (56, 1)];
    let loader_segment = [(64, 3), (72, 120), (96, loader.len() as u8)];
    for (offset, value) in header.into_iter().chain(loader_segment) {
        bytes[offset] = value;
    }
    bytes.extend(format!("{loader} claude-cli/${{v}} claude-cli/{version} (external)").bytes());
    bytes
}

struct Machine(TempDir);

impl Machine {
    fn with(client: &str, script: &str) -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        let script = format!("#!/bin/sh\nPATH=/usr/bin:/bin here=${{0%/*}}\n{script}");
        // Copied by a child, since a file that a forking process has open for writing cannot be run.
        fs::write(machine.path("script"), script).unwrap();
        fs::set_permissions(machine.path("script"), fs::Permissions::from_mode(0o755)).unwrap();
        let paths = [machine.path("script"), machine.path(client)];
        assert!(
            std::process::Command::new("cp")
                .args(paths)
                .status()
                .unwrap()
                .success()
        );
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn publish(&self, version: &str) {
        for (name, libc) in [("x64", Libc::Glibc), ("x64-musl", Libc::Musl)] {
            let mut tarball = tar::Builder::new(GzEncoder::new(Vec::new(), Default::default()));
            let manifest = format!(r#"{{"version": "{version}"}}"#).into_bytes();
            for (path, content) in [
                ("claude", program(libc, version)),
                ("package.json", manifest),
            ] {
                let mut header = tar::Header::new_gnu();
                header.set_size(content.len() as u64);
                tarball
                    .append_data(&mut header, format!("package/{path}"), &content[..])
                    .unwrap();
            }
            let bytes = tarball.into_inner().unwrap().finish().unwrap();
            for tag in [version, LATEST] {
                fs::write(self.path(&format!("{name}@{tag}")), &bytes).unwrap();
            }
        }
        fs::write(self.path("latest"), version).unwrap();
        let mut wheel = zip::ZipWriter::new(fs::File::create(self.path("wheel")).unwrap());
        let options = zip::write::SimpleFileOptions::default();
        wheel
            .start_file("claude_agent_sdk/_bundled/claude", options)
            .unwrap();
        wheel.write_all(&program(Libc::Glibc, version)).unwrap();
        wheel.finish().unwrap();
    }

    /// As a new run of bench has it, for a program with no default version.
    fn supply(&self, version: Option<&str>, binary: Option<&Path>) -> Supply {
        self.supply_with_default(None, version, binary)
    }

    fn supply_with_default(
        &self,
        default: Option<&str>,
        version: Option<&str>,
        binary: Option<&Path>,
    ) -> Supply {
        let mut source = Definition::named("claude-code").unwrap().program.unwrap();
        source.version = default.map(str::to_owned);
        Supply {
            cache: Ok(self.path("cache")),
            clients: Clients {
                search_path: Some(self.0.path().into()),
                cache: None,
            },
            ..Supply::new(
                "claude-code",
                &source,
                version,
                binary.and_then(Path::to_str),
            )
        }
    }

    async fn version(&self, wanted: Option<&str>, platform: Platform) -> Result<String, String> {
        get(&self.supply(wanted, None), platform)
            .await
            .map(|installed| installed.version)
    }

    fn downloads(&self) -> Vec<String> {
        let log = fs::read_to_string(self.path("downloads")).unwrap_or_default();
        log.lines().map(str::to_owned).collect()
    }
}

async fn get(supply: &Supply, platform: Platform) -> Result<Installed, String> {
    supply
        .get(platform, &|_| {})
        .await
        .map_err(|problem| problem.to_string())
}

#[tokio::test]
async fn racing_trials_and_runs_fetch_once() {
    let machine = Machine::with("npm", NPM);
    machine.publish("2.1.9");
    let runs = [(); 3].map(|()| machine.supply(None, None));
    let trials = runs.iter().cycle().take(12).map(|run| get(run, GLIBC));
    for installed in join_all(trials).await {
        let payload = installed.unwrap().payload;
        let content = fs::read(&payload.files[0].1).unwrap();
        assert_eq!(content, program(Libc::Glibc, "2.1.9"));
        assert_eq!(payload.digest, hex::encode(Sha256::digest(content)));
    }
    assert_eq!(machine.downloads(), ["x64@latest"]);
}

#[tokio::test]
async fn the_cache_serves_until_another_version_is_asked_for() {
    let machine = Machine::with("npm", NPM);
    machine.publish("2.1.9");
    assert_eq!(machine.version(None, GLIBC).await.unwrap(), "2.1.9");
    machine.publish("2.1.10");
    let run = machine.supply(None, None);
    for platform in [GLIBC, MUSL] {
        assert_eq!(get(&run, platform).await.unwrap().version, "2.1.9");
    }
    for (wanted, version) in [
        (Some("latest"), "2.1.10"),
        (Some("latest"), "2.1.10"),
        (None, "2.1.10"),
        (Some("v2.1.9"), "2.1.9"),
    ] {
        assert_eq!(machine.version(wanted, GLIBC).await.unwrap(), version);
    }
    assert_eq!(
        machine.downloads(),
        ["x64@latest", "x64-musl@2.1.9", "x64@2.1.10"]
    );
}

#[tokio::test]
async fn the_default_version_runs_whatever_the_cache_holds() {
    let pinned = async |machine: &Machine, binary| {
        let supply = machine.supply_with_default(Some("2.1.9"), None, binary);
        get(&supply, GLIBC).await.unwrap().version
    };
    let machine = Machine::with("npm", NPM);
    machine.publish("2.1.9");
    machine.publish("2.1.10");
    machine.version(Some("latest"), GLIBC).await.unwrap();
    assert_eq!(pinned(&machine, None).await, "2.1.9");
    let binary = machine.path("own");
    fs::write(&binary, program(Libc::Glibc, "2.1.8")).unwrap();
    assert_eq!(pinned(&machine, Some(&binary)).await, "2.1.8");

    let machine = Machine::with("pip", PIP);
    machine.publish("2.1.9");
    assert_eq!(pinned(&machine, None).await, "2.1.9");
    assert!(machine.downloads()[0].starts_with("claude-agent-sdk==0."));
}

#[tokio::test]
async fn a_failed_fill_leaves_nothing_and_a_damaged_entry_is_replaced() {
    let machine = Machine::with("npm", NPM);
    machine.publish("2.1.9");
    let versions = machine.path("cache/agents/claude-code/x86_64-glibc");
    fs::create_dir_all(versions.join(".fill-of-a-killed-run")).unwrap();
    let tarball = fs::read(machine.path("x64@latest")).unwrap();
    fs::write(machine.path("x64@latest"), &tarball[..tarball.len() - 6]).unwrap();
    for (wanted, fault) in [
        (None, "cannot unpack"),
        (Some("0.0.1"), "no matching version"),
        (Some("2.10"), "does not name one version"),
        (Some("2.1.9-/../x"), "does not name one version"),
    ] {
        let error = machine.version(wanted, GLIBC).await.unwrap_err();
        assert!(error.contains(fault), "{error}");
    }
    let left: Vec<_> = fs::read_dir(&versions)
        .unwrap()
        .map(|e| e.unwrap().file_name())
        .collect();
    assert_eq!(left, [".lock"]);
    for _ in 0..2 {
        machine.version(Some("2.1.9"), GLIBC).await.unwrap();
        assert_eq!(
            fs::read(versions.join("2.1.9/claude")).unwrap(),
            program(Libc::Glibc, "2.1.9")
        );
        fs::write(versions.join("2.1.9/claude"), "cut").unwrap();
    }
}

#[tokio::test]
async fn pip_stands_in_for_npm_where_it_can() {
    let machine = Machine::with("pip", PIP);
    machine.publish("2.1.9");
    assert_eq!(machine.version(None, GLIBC).await.unwrap(), "2.1.9");
    assert_eq!(
        machine.version(Some("2.1.9"), GLIBC).await.unwrap(),
        "2.1.9"
    );
    assert_eq!(machine.downloads(), ["claude-agent-sdk"]);
    let error = machine.version(Some("2.1.8"), GLIBC).await.unwrap_err();
    assert!(
        error.contains("Only npm can fetch a chosen version"),
        "{error}"
    );
    assert!(
        machine
            .version(None, MUSL)
            .await
            .unwrap_err()
            .contains("takes npm, which")
    );
}

#[tokio::test]
async fn the_users_program_is_checked_and_read_again_only_when_it_changes() {
    let machine = Machine::with("npm", NPM);
    let binary = machine.path("my claude");
    let own =
        async |version, platform| get(&machine.supply(version, Some(&binary)), platform).await;
    assert!(
        own(None, GLIBC)
            .await
            .unwrap_err()
            .contains("cannot be read")
    );
    fs::write(&binary, "#!/usr/bin/env node").unwrap();
    assert!(
        own(None, GLIBC)
            .await
            .unwrap_err()
            .contains("not a whole Linux executable")
    );

    fs::write(&binary, program(Libc::Glibc, "2.1.9")).unwrap();
    assert_eq!(own(None, GLIBC).await.unwrap().version, "2.1.9");
    let arm = Platform {
        arch: Arch::Aarch64,
        ..GLIBC
    };
    assert!(
        own(None, arm)
            .await
            .unwrap_err()
            .contains("for x86_64, but the container is aarch64")
    );
    assert!(
        own(None, MUSL)
            .await
            .unwrap_err()
            .contains("for glibc, but the image has musl")
    );
    assert!(
        own(Some("2.1.8"), GLIBC)
            .await
            .unwrap_err()
            .contains("is version 2.1.9, not 2.1.8")
    );

    let receipt = fs::read_dir(machine.path("cache/binaries"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    fs::write(
        receipt.path(),
        r#"{"version": "remembered", "digest": "", "size": 0}"#,
    )
    .unwrap();
    assert_eq!(own(None, GLIBC).await.unwrap().version, "remembered");
    fs::write(&binary, program(Libc::Glibc, "2.1.10")).unwrap();
    assert_eq!(own(None, GLIBC).await.unwrap().version, "2.1.10");
    assert!(machine.downloads().is_empty());
}

#[test]
fn a_version_is_found_wherever_a_chunk_ends() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for before_the_end in 0..20 {
        let mut bytes = vec![0; (256 << 10) - before_the_end];
        bytes.extend(b"marker/2.1.358 ");
        fs::write(&file, &bytes).unwrap();
        let receipt = executable::examine(file.path(), "marker/").unwrap();
        assert_eq!(receipt.version, "2.1.358");
        assert_eq!(receipt.digest, hex::encode(Sha256::digest(bytes)));
    }
}

#[tokio::test]
async fn harbor_is_installed_once_and_a_failed_install_leaves_nothing() {
    let python = r#"case "$*" in
        *"-m venv"*) mkdir -p "$4/bin"; printf '#!/bin/sh\nexec %s "$@"' "$0" >"$4/bin/python"; chmod +x "$4/bin/python" ;;
        *"pip install"*) echo "$*" >>"$here/installs"; test -e "$here/is-online" ;;
    esac"#;
    let machine = Machine::with("python3", python);
    let clients = Clients {
        search_path: Some(machine.0.path().into()),
        cache: None,
    };
    let cache = machine.path("cache");
    let provide = || harbor::provide(&cache, &clients, &|_| {});
    assert!(
        provide()
            .await
            .unwrap_err()
            .cause
            .contains("cannot install Harbor")
    );
    fs::write(machine.path("is-online"), "").unwrap();
    for python in join_all([provide(), provide(), provide()]).await {
        assert!(python.unwrap().is_file());
    }
    let installs = fs::read_to_string(machine.path("installs")).unwrap();
    assert_eq!(installs.matches("harbor==0.26.0").count(), 2);
    assert_eq!(fs::read_dir(cache.join("harbor")).unwrap().count(), 2);
}

//! Makes a bundle: a program's packages with their runtime, as one archive for a read-only mount.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use elf::endian::AnyEndian;
use elf::{ElfBytes, abi};

use super::conda::Environment;
use super::fetch::Clients;
use super::{Platform, arch_name, letter_case, libc_name, off_thread};
use crate::agent::definition::Bundle;
use crate::problem::Problem;
use crate::record::settings::Arch;
use crate::sandbox::Libc;
use crate::tree::{Content, Entry};

pub const ARCHIVE: &str = "bundle.tar";
pub const MOUNT_POINT: &str = "/opt/bench/agent";
/// No longer than the path of glibc's loader, whose place it takes inside programs.
const LOADER: &str = "/opt/bench/agent/ld.so";
/// The oldest that an image with glibc may have.
pub const GLIBC: &str = "2.28";
const GLIBC_LIBRARIES: [&str; 10] = [
    "libanl.so.1",
    "libc.so.6",
    "libdl.so.2",
    "libm.so.6",
    "libnss_dns.so.2",
    "libnss_files.so.2",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
    "libutil.so.1",
];
const NEVER_NEEDED: [&str; 5] = [
    "runtime/conda-meta",
    "runtime/include",
    "runtime/lib/node_modules",
    "runtime/share/doc",
    "runtime/share/man",
];
const NPM_CACHE: &str = "npm-cache";
/// The mount is read-only, and without bytecode each start would compile thousands of files.
/// A file that does not compile is no error: packages hold templates and samples.
const COMPILE: &str = "import compileall, py_compile, sys; compileall.compile_dir(sys.argv[1], \
    ddir=sys.argv[2], force=True, quiet=2, workers=0, \
    invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)";

pub struct Maker<'a> {
    pub clients: &'a Clients,
    pub bundle: &'a Bundle,
    pub platform: Platform,
    pub version: &'a str,
    pub scratch: &'a Path,
}

impl Maker<'_> {
    /// Installs into `root` below the scratch directory. No program of the bundle runs here, so it
    /// can be for any platform. Returns the files that the disk cannot hold beside the others.
    pub async fn install(&self, file: &str) -> Result<Vec<Entry>, Problem> {
        let bundle = self.bundle;
        let root = self.scratch.join("root");
        let launcher = root.join("bin").join(file);
        fs::create_dir_all(root.join("bin"))
            .and_then(|()| {
                fs::write(
                    &launcher,
                    format!("#!/bin/sh\n{}\n", self.fill(&bundle.launch)),
                )
            })
            .and_then(|()| fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755)))
            .map_err(unwritable)?;
        let mut set_aside = Vec::new();
        if !bundle.runtime.is_empty() {
            set_aside = self.install_runtime().await?;
        }
        let ignores_case = letter_case::is_ignored(self.scratch).map_err(unwritable)?;
        if !bundle.npm.is_empty() {
            self.install_from_npm(ignores_case).await?;
        }
        if let Some(python) = bundle.python().filter(|_| bundle.has_python_packages()) {
            self.install_from_pypi(python).await?;
        }
        if ignores_case {
            let (root, npm_cache) = (root.clone(), self.scratch.join(NPM_CACHE));
            off_thread(move || letter_case::check_installed(&root, &npm_cache)).await?;
        }
        for path in NEVER_NEEDED
            .into_iter()
            .chain(bundle.omit.iter().map(String::as_str))
        {
            let path = PathBuf::from(self.fill(path));
            set_aside.retain(|file| !file.path.starts_with(&path));
            // One that is not there, or stays, only changes the size.
            if letter_case::is_spelled_so(&root, &path) {
                _ = fs::remove_dir_all(root.join(path));
            }
        }
        _ = fs::remove_file(root.join("runtime/.mambarc"));
        Ok(set_aside)
    }

    fn fill(&self, template: &str) -> String {
        let is_musl = self.platform.libc == Libc::Musl;
        template
            .replace("{bundle}", MOUNT_POINT)
            .replace("{version}", self.version)
            .replace("{arch}", arch_name(self.platform.arch))
            .replace("{cpu}", self.cpu())
            .replace("{musl}", if is_musl { "-musl" } else { "" })
    }

    fn cpu(&self) -> &'static str {
        match self.platform.arch {
            Arch::X86_64 => "x64",
            Arch::Aarch64 => "arm64",
        }
    }

    fn path(&self, below: &str) -> String {
        self.scratch.join(below).to_string_lossy().into_owned()
    }

    async fn run(
        &self,
        client: &str,
        flags: &str,
        more: &[&str],
        packages: &[String],
    ) -> Result<(), Problem> {
        let packages = Vec::from_iter(packages.iter().map(|package| self.fill(package)));
        let args = flags.split(' ').chain(more.iter().copied());
        let args = Vec::from_iter(args.chain(packages.iter().map(String::as_str)));
        let ran = self
            .clients
            .run_with(client, &args, self.scratch, &[])
            .await;
        let ran = ran.map_err(|cause| {
            Problem::new(
                cause,
                "Check the version, the network and that program's settings.",
            )
        })?;
        if ran.is_some()
            || (client == "npm" && self.clients.run_own_npm(&args, self.scratch).await?)
        {
            return Ok(());
        }
        Err(Problem::new(
            format!("making this agent's bundle takes {client}, which was not found"),
            format!("Install {client}, and put it on your PATH."),
        ))
    }

    /// Without a `prefix`, the environment is used where it is.
    async fn conda(
        &self,
        below: &str,
        prefix: Option<&Path>,
        platform: Option<&str>,
        packages: &[String],
    ) -> Result<Vec<Entry>, Problem> {
        let dir = self.scratch.join(below);
        let packages = Vec::from_iter(packages.iter().map(|package| self.fill(package)));
        let environment = Environment {
            dir: &dir,
            prefix: prefix.unwrap_or(&dir),
            platform,
            packages: &packages,
        };
        environment.create(self.clients, self.scratch).await
    }

    async fn install_runtime(&self) -> Result<Vec<Entry>, Problem> {
        let (subdir, loader) = match self.platform.arch {
            Arch::X86_64 => ("linux-64", "ld-linux-x86-64.so.2"),
            Arch::Aarch64 => ("linux-aarch64", "ld-linux-aarch64.so.1"),
        };
        let mounted = Path::new(MOUNT_POINT).join("runtime");
        let mut packages = self.bundle.runtime.clone();
        if self.platform.libc == Libc::Musl && self.bundle.has_python_packages() {
            // Wheels take it for granted, as they do glibc.
            packages.push("libstdcxx".into());
        }
        let mut set_aside = self
            .conda("root/runtime", Some(&mounted), Some(subdir), &packages)
            .await?;
        for file in &mut set_aside {
            file.path = Path::new("runtime").join(&file.path);
        }
        if self.platform.libc == Libc::Glibc {
            return Ok(set_aside);
        }
        self.conda(
            "glibc",
            None,
            Some(subdir),
            &[format!("sysroot_{subdir}={GLIBC}")],
        )
        .await?;
        let libraries = format!(
            "glibc/{}-conda-linux-gnu/sysroot/lib64",
            arch_name(self.platform.arch)
        );
        let (libraries, root) = (self.scratch.join(libraries), self.scratch.join("root"));
        off_thread(move || add_glibc(&libraries, loader, &root).map_err(unwritable)).await?;
        Ok(set_aside)
    }

    async fn install_from_npm(&self, ignores_case: bool) -> Result<(), Problem> {
        // Without --force, npm refuses a package that is for another platform than this machine's.
        let flags = "install --prefix=root --ignore-scripts --no-audit --no-fund --no-bin-links --force --os=linux";
        let mut more = vec!["--cpu", self.cpu(), "--libc", libc_name(self.platform.libc)];
        if ignores_case {
            // For the check of what was installed.
            more.extend(["--cache", NPM_CACHE, "--package-lock"]);
        }
        self.run("npm", flags, &more, &self.bundle.npm).await
    }

    async fn install_from_pypi(&self, python: &str) -> Result<(), Problem> {
        // The same Python for this machine. Its bytecode holds for every platform.
        self.conda("tools", None, None, &[python.to_owned(), "uv".to_owned()])
            .await?;
        let (uv, python) = (self.path("tools/bin/uv"), self.path("tools/bin/python"));
        let arch = arch_name(self.platform.arch);
        let target = format!("{arch}-manylinux_{}", GLIBC.replace('.', "_"));
        let flags = "pip install --quiet --prefix=root/runtime --system-certs";
        let mut more = vec![
            "--python",
            python.as_str(),
            "--python-platform",
            target.as_str(),
        ];
        if cfg!(target_os = "macos") {
            // uv unpacks wheels in its cache, whose usual disk ignores letter case.
            more.push("--cache-dir=uv-cache");
        }
        let mut packages = self.bundle.pypi.clone();
        // From a copy, since a build writes into its project.
        for (number, files) in self.bundle.projects.iter().enumerate() {
            let copy = format!("./project-{number}");
            write_files(&self.scratch.join(&copy), files).map_err(unwritable)?;
            packages.push(copy);
        }
        self.run(&uv, flags, &more, &packages).await?;
        let mounted = format!("{MOUNT_POINT}/runtime/lib");
        self.run(
            &python,
            "-I -c",
            &[COMPILE, "root/runtime/lib", &mounted],
            &[],
        )
        .await
    }
}

fn write_files(dir: &Path, files: &[Entry]) -> io::Result<()> {
    for file in files {
        if let Content::Bytes(bytes) = &file.content {
            let path = dir.join(&file.path);
            fs::create_dir_all(path.parent().unwrap_or(dir))?;
            fs::write(&path, bytes)?;
            fs::set_permissions(path, fs::Permissions::from_mode(file.mode))?;
        }
    }
    Ok(())
}

pub fn unwritable(error: io::Error) -> Problem {
    Problem::new(
        format!("cannot make the agent's bundle: {error}"),
        "Check that the cache has room for it, then try again.",
    )
}

/// For an image with musl. The runtime's programs look for libraries in its `lib`, so it is enough
/// to put glibc there and to point them at that loader.
fn add_glibc(libraries: &Path, loader: &str, root: &Path) -> io::Result<()> {
    for name in GLIBC_LIBRARIES.into_iter().chain([loader]) {
        fs::copy(libraries.join(name), root.join("runtime/lib").join(name))?;
    }
    symlink(Path::new("runtime/lib").join(loader), root.join("ld.so"))?;
    for entry in fs::read_dir(root.join("runtime/bin"))? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            set_loader(&entry.path())?;
        }
    }
    Ok(())
}

fn set_loader(program: &Path) -> io::Result<()> {
    let mut bytes = fs::read(program)?;
    let place = ElfBytes::<AnyEndian>::minimal_parse(&bytes)
        .ok()
        .and_then(|elf| {
            let segment = elf
                .segments()?
                .iter()
                .find(|segment| segment.p_type == abi::PT_INTERP)?;
            let start = segment.p_offset as usize;
            Some(start..start.checked_add(segment.p_filesz as usize)?)
        });
    let Some(path) = place
        .and_then(|place| bytes.get_mut(place))
        .filter(|path| path.len() > LOADER.len())
    else {
        return Ok(());
    };
    path.fill(0);
    path[..LOADER.len()].copy_from_slice(LOADER.as_bytes());
    // The file may be a hard link into micromamba's own cache.
    fs::remove_file(program)?;
    fs::write(program, bytes)?;
    fs::set_permissions(program, fs::Permissions::from_mode(0o755))
}

/// Everything in the archive is root's, and readable by all.
pub fn pack(scratch: &Path, set_aside: &[Entry], archive: &Path) -> Result<(), Problem> {
    let pack = || {
        let mut builder =
            tar::Builder::new(BufWriter::with_capacity(256 << 10, File::create(archive)?));
        builder.mode(tar::HeaderMode::Deterministic);
        builder.follow_symlinks(false);
        builder.sparse(false);
        builder.append_dir_all(".", scratch.join("root"))?;
        append(&mut builder, set_aside)?;
        builder.into_inner()?.flush()
    };
    pack().map_err(unwritable)
}

/// Adds files that are in memory, each after its directories.
fn append(builder: &mut tar::Builder<impl Write>, files: &[Entry]) -> io::Result<()> {
    let header = |kind: tar::EntryType, mode: u32, size: usize| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size as u64);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(tar::DETERMINISTIC_TIMESTAMP);
        header
    };
    let dirs = files.iter().flat_map(|file| {
        let is_dir = file.content == Content::Directory;
        file.path.ancestors().skip(usize::from(!is_dir))
    });
    for dir in BTreeSet::from_iter(dirs.filter(|dir| !dir.as_os_str().is_empty())) {
        let mut header = header(tar::EntryType::Directory, 0o755, 0);
        builder.append_data(&mut header, dir, io::empty())?;
    }
    for file in files {
        match &file.content {
            Content::Link(target) => {
                let mut header = header(tar::EntryType::Symlink, 0o755, 0);
                builder.append_link(&mut header, &file.path, target)?;
            }
            Content::Bytes(bytes) => {
                let mode = if file.mode & 0o100 == 0 { 0o644 } else { 0o755 };
                let mut header = header(tar::EntryType::Regular, mode, bytes.len());
                builder.append_data(&mut header, &file.path, &bytes[..])?;
            }
            Content::Directory | Content::File(_) => {}
        }
    }
    Ok(())
}

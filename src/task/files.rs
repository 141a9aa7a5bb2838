//! The tests and the solution, as they are put into a container.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8};

use super::ignored::Ignored;
use super::memo::{Memo, read_start};
use super::{ImageSource, Task, VerifierPlan};
use crate::input::{self, MAX_TEXT_BYTES};
use crate::problem::Problem;
use crate::tree::{Content, Entry};

static SCRIPTS: Memo<Script> = Memo::new(1 << 20, |script| match script {
    Script::Cleaned(bytes) => bytes.len(),
    _ => 0,
});

#[derive(Clone)]
pub enum Script {
    AsSaved,
    /// It would not run as it was saved. This is what it should hold.
    Cleaned(Vec<u8>),
    /// It is in an encoding that neither a shell nor bench reads.
    Unreadable(Box<Problem>),
}

impl Task {
    /// The contents of `/tests`: readable by all, scripts executable, with LF endings and no byte-order mark.
    pub fn test_files(&self) -> io::Result<Vec<Entry>> {
        let mut files: BTreeMap<PathBuf, Entry> = BTreeMap::new();
        for dir in self.test_dirs() {
            for entry in prepare(&dir, "test.sh", &self.layout.ignored)? {
                let is_folder = |entry: &Entry| entry.content == Content::Directory;
                if !is_folder(&entry) && files.get(&entry.path).is_some_and(is_folder) {
                    files.retain(|path, _| !path.starts_with(&entry.path));
                }
                files.insert(entry.path.clone(), entry);
            }
        }
        Ok(files.into_values().collect())
    }

    /// A step's tests are laid over the whole task's.
    pub(super) fn test_dirs(&self) -> Vec<PathBuf> {
        let mut dirs = vec![self.dir.join("tests"), self.stage_dir.join("tests")];
        dirs.dedup();
        if dirs.iter().any(|dir| dir.is_dir()) {
            dirs.retain(|dir| dir.is_dir());
        }
        dirs
    }

    /// The contents of `/solution`, prepared as `test_files` are.
    pub fn solution_files(&self) -> io::Result<Vec<Entry>> {
        prepare(&self.layout.solution_dir, "solve.sh", &self.layout.ignored)
    }

    /// What to lay over `/tests` of a verifier image that was built from tests/: the scripts that
    /// needed cleaning, and their folders. Empty for every other kind of verifier.
    pub fn cleaned_test_scripts(&self) -> io::Result<Vec<Entry>> {
        let Some(context) = self.built_tests() else {
            return Ok(Vec::new());
        };
        let mut entries = prepare(context, "test.sh", &self.layout.ignored)?;
        let needed: HashSet<PathBuf> = entries
            .iter()
            .filter(|entry| matches!(entry.content, Content::Bytes(_)))
            .flat_map(|entry| entry.path.ancestors().map(Path::to_owned))
            .collect();
        entries.retain(|entry| needed.contains(&entry.path));
        Ok(entries)
    }

    /// The tests/ from which the verifier's image is built, if it is.
    pub(super) fn built_tests(&self) -> Option<&Path> {
        let context = self.layout.verifier_context.as_deref()?;
        let VerifierPlan::Separate { container, .. } = self.verifier_plan(false) else {
            return None;
        };
        (container.image == ImageSource::Build(context.to_owned())).then_some(context)
    }
}

fn prepare(root: &Path, entry_point: &str, ignored: &Ignored) -> io::Result<Vec<Entry>> {
    let mut entries = ignored.walk(root)?;
    // The entry point may be a link to a file that does not look like a script.
    let real_root = root.canonicalize()?;
    let entry_point = root.join(entry_point).canonicalize().ok();
    for entry in &mut entries {
        let Content::File(path) = &entry.content else {
            entry.mode = 0o755;
            continue;
        };
        let script = script(path)?;
        let is_executable = script.is_some()
            || entry.mode & 0o111 != 0
            || entry_point == Some(real_root.join(&entry.path));
        entry.mode = if is_executable { 0o755 } else { 0o644 };
        if let Some(Script::Cleaned(bytes)) = script {
            entry.content = Content::Bytes(bytes);
        }
    }
    Ok(entries)
}

/// `None` for a data file: one that is not named like a shell script and has no `#!` line.
pub fn script(path: &Path) -> io::Result<Option<Script>> {
    let is_shell = path
        .extension()
        .is_some_and(|ending| ending.eq_ignore_ascii_case("sh") || ending == "bash");
    // Rust files and some data formats open with `#!` too, but name no program's path.
    let names_interpreter = |start: &[u8]| {
        let text = input::lossy_text(start);
        (text.strip_prefix("#!")).is_some_and(|rest| rest.trim_ascii_start().starts_with('/'))
    };
    if !is_shell && !names_interpreter(&read_start(path, 16)?) {
        return Ok(None);
    }
    if path.metadata()?.len() > MAX_TEXT_BYTES {
        return Ok(Some(Script::AsSaved));
    }
    let script = SCRIPTS.read(path, u64::MAX, |file| {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(match clean(&bytes) {
            Ok(cleaned) if cleaned == bytes => Script::AsSaved,
            Ok(cleaned) => Script::Cleaned(cleaned),
            Err(problem) => Script::Unreadable(problem.into()),
        })
    })?;
    Ok(Some(match script {
        Script::Unreadable(problem) => Script::Unreadable(problem.in_file(path).into()),
        script => script,
    }))
}

fn clean(bytes: &[u8]) -> Result<Vec<u8>, Problem> {
    let (encoding, mark_length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    // With no mark, UTF-16 and UTF-32 show a NUL in the first character. No program starts so.
    if encoding != UTF_8 || bytes.iter().take(2).any(|byte| *byte == 0) {
        return input::decode(bytes).map(String::into_bytes);
    }
    // An installer with an archive after its last line.
    if bytes.contains(&0) {
        return Ok(bytes.to_vec());
    }
    // It is not decoded, since a shell also runs a script with bytes that are not UTF-8.
    let bytes = &bytes[mark_length..];
    let mut cleaned = Vec::with_capacity(bytes.len());
    let mut lines = bytes.split_inclusive(|byte| *byte == b'\n');
    for line in lines.by_ref() {
        if let Some(text) = line.strip_suffix(b"\r\n") {
            cleaned.extend(text);
            cleaned.push(b'\n');
            continue;
        }
        cleaned.extend(line);
        // After a here-document that opens with LF, a CR is data: a patch for a CRLF file, say.
        if line.windows(2).any(|pair| pair == b"<<") {
            break;
        }
    }
    cleaned.extend(lines.flatten());
    Ok(cleaned)
}

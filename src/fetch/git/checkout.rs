//! A temporary clone of one commit, which gets its files when they are needed.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use crate::cache::{self, Scratch};
use crate::fetch::Fetcher;
use crate::fetch::repo::ROOT;
use crate::input::lossy_text;
use crate::problem::Problem;
use crate::task::is_lfs_pointer;
use crate::units::count;

const WITH_LFS: [&str; 5] = [
    "filter.lfs.process=git-lfs filter-process",
    "filter.lfs.required=true",
    "lfs.fetchinclude=",
    "lfs.fetchexclude=",
    "lfs.skipdownloaderrors=false",
];

/// The arguments of a git command, and its input.
pub type Step<'a> = (&'a [&'a str], &'a [u8]);

/// One commit of a repository, in a temporary folder.
pub struct Checkout<'a> {
    fetcher: &'a Fetcher<'a>,
    scratch: &'a Scratch,
    url: &'a str,
    commit: &'a str,
    pub dir: PathBuf,
}

impl<'a> Checkout<'a> {
    pub async fn empty(
        fetcher: &'a Fetcher<'a>,
        scratch: &'a Scratch,
        url: &'a str,
        commit: &'a str,
    ) -> Result<Self, Problem> {
        let dir = tempfile::tempdir_in(scratch.path());
        let dir = dir
            .map_err(|error| cache::unwritable(scratch.path(), &error))?
            .keep();
        let clone = Self {
            fetcher,
            scratch,
            url,
            commit,
            dir,
        };
        let init = ["init", "--quiet", "--template=", "--object-format=sha256"];
        clone
            .git(&init[..if commit.len() == 64 { 4 } else { 3 }], b"")
            .await?;
        Ok(clone)
    }

    /// A partial clone has the names of the files, and fetches a file when it is needed.
    pub async fn of(
        fetcher: &'a Fetcher<'a>,
        scratch: &'a Scratch,
        url: &'a str,
        commit: &'a str,
        is_partial: bool,
    ) -> Result<Self, Problem> {
        let clone = Self::empty(fetcher, scratch, url, commit).await?;
        let mut args = vec!["fetch", "--progress", "--no-tags", "--depth=1"];
        args.extend(is_partial.then_some("--filter=blob:none"));
        clone
            .git(&[&args[..], &["origin", commit]].concat(), b"")
            .await?;
        Ok(clone)
    }

    pub async fn git(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>, Problem> {
        self.fetcher
            .git(&self.dir, self.url, &[], args, input)
            .await
    }

    /// The output of the last step. Some servers, such as Hugging Face's, give a partial clone
    /// and then none of its files, so a failure is tried again with the whole commit.
    pub async fn with_files(&mut self, steps: &[Step<'_>]) -> Result<Vec<u8>, Problem> {
        if let Ok(output) = self.run_all(steps).await {
            return Ok(output);
        }
        *self = Self::of(self.fetcher, self.scratch, self.url, self.commit, false).await?;
        self.run_all(steps).await
    }

    async fn run_all(&self, steps: &[Step<'_>]) -> Result<Vec<u8>, Problem> {
        let mut output = Vec::new();
        for (args, input) in steps {
            output = self.git(args, input).await?;
        }
        // A checkout that could not fetch a file says so, and still ends well.
        match self.git(&["ls-files", "--deleted", "-t"], b"").await? {
            lost if lossy_text(&lost).lines().any(|line| line.starts_with('R')) => {
                let cause = format!("{} did not give all files of {:.12}", self.url, self.commit);
                Err(Problem::new(cause, "Check the network and the free space."))
            }
            _ => Ok(output),
        }
    }

    /// Replaces the Git LFS pointers below `paths` with their files.
    pub async fn fetch_large_files(&self, paths: &[String]) -> Result<(), Problem> {
        let walk = |path: &String| {
            let entries = walkdir::WalkDir::new(self.dir.join(path)).into_iter();
            entries
                .filter_entry(|entry| entry.file_name() != ".git")
                .flatten()
        };
        let mut candidates = Vec::new();
        for entry in paths.iter().flat_map(walk) {
            if entry.file_type().is_file() && is_lfs_pointer(entry.path()) {
                let name = entry.path().strip_prefix(&self.dir).unwrap_or(entry.path());
                let name = name.strip_prefix(ROOT).unwrap_or(name);
                candidates.extend(name.as_os_str().as_encoded_bytes().iter().chain(b"\0"));
            }
        }
        // A pointer that the repository does not track with LFS is there on purpose.
        let filters = self
            .git(&["check-attr", "-z", "--stdin", "filter"], &candidates)
            .await?;
        let filters = lossy_text(&filters);
        let fields = Vec::from_iter(filters.split('\0'));
        let tracked = fields
            .as_chunks()
            .0
            .iter()
            .filter(|[_, _, filter]| *filter == "lfs");
        let tracked = BTreeSet::from_iter(tracked.map(|[name, ..]| *name));
        let Some(first) = tracked.first() else {
            return Ok(());
        };
        let url = self.url;
        if self.git(&["lfs", "version"], b"").await.is_err() {
            let cause = format!("{url} keeps {first} in Git LFS, which is not installed");
            return Err(Problem::new(cause, "Install git-lfs."));
        }
        let files = count(tracked.len(), "file");
        self.fetcher.step(&format!("Fetching {files} from Git LFS"));
        for name in &tracked {
            fs::remove_file(self.dir.join(name)).map_err(|it| cache::unwritable(&self.dir, &it))?;
        }
        let names = String::from_iter(tracked.iter().flat_map(|name| [name, "\0"]));
        let args = [
            "checkout",
            "--progress",
            "--pathspec-from-file=-",
            "--pathspec-file-nul",
        ];
        let fetched = self
            .fetcher
            .git(&self.dir, url, &WITH_LFS, &args, names.as_bytes())
            .await;
        let is_missing = |name: &&&str| {
            let path = self.dir.join(name);
            !path.is_file() || is_lfs_pointer(&path)
        };
        let Some(name) = tracked
            .iter()
            .find(is_missing)
            .or(fetched.is_err().then_some(first))
        else {
            return Ok(());
        };
        let why = fetched
            .err()
            .map_or(String::new(), |it| format!(": {}", it.cause));
        Err(Problem::new(
            format!("Git LFS did not give {name}{why}"),
            "Try again, or give its task's folder name to -x. The repository's owner may be over their LFS quota.",
        ))
    }
}

//! Fetches with the user's own git, so that their logins, mirrors and proxies apply.

mod checkout;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use tokio::process::Command;

use self::checkout::{Checkout, Step};
use super::repo::{ROOT, Repo, folder_name, inner_path, without_login};
use super::{Fetcher, Listed, Listing, Location, is_hex, program};
use crate::cache::{self, Scratch};
use crate::input::lossy_text;
use crate::problem::Problem;
use crate::record::origin::TaskOrigin;
use crate::task::CONFIG_FILE;
use crate::text::pattern;
use crate::units::{count, some_of};

const DEFAULT_FOLDER: &str = "tasks";
const HEAD: &str = "HEAD";
/// The files have to be the commit's own, whatever the user's settings do to a checkout.
const SETTINGS: &str = "core.autocrlf=false core.eol=lf core.symlinks=true core.fsmonitor=false \
    core.attributesFile=/dev/null core.hooksPath=.git/hooks core.sparseCheckoutCone=true \
    submodule.recurse=false gc.auto=0 maintenance.auto=false advice.detachedHead=false \
    remote.origin.fetch=+refs/heads/*:refs/remotes/origin/* \
    filter.lfs.clean= filter.lfs.smudge= filter.lfs.process= filter.lfs.required=false";
/// Inside a hook, these would send git to the user's own repository.
const UNSET: &str = "GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY GIT_COMMON_DIR \
    GIT_NAMESPACE GIT_SHALLOW_FILE GIT_LFS_SKIP_SMUDGE GIT_LFS_SKIP_DOWNLOAD_ERRORS";
/// Unless the user has set them: no hidden question for a password, and no endless stall.
const DEFAULTS: [(&str, &str); 3] = [
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_HTTP_LOW_SPEED_LIMIT", "1"),
    ("GIT_HTTP_LOW_SPEED_TIME", "600"),
];

impl Fetcher<'_> {
    /// One task of a repository.
    pub fn git_task(
        &mut self,
        url: &str,
        revision: Option<&str>,
        path: &str,
    ) -> Result<Listed, Problem> {
        let (url, path) = (self.remote(url)?, inner_path(path)?);
        let name = folder_name(&url, &path).to_owned();
        let commit = revision
            .filter(|it| !it.is_empty())
            .unwrap_or(HEAD)
            .to_owned();
        Ok(Listed {
            dir_name: name.clone(),
            name,
            location: Location::Remote(TaskOrigin::Git { url, commit, path }),
        })
    }

    /// The tasks right inside a folder of `repo`, or that folder if it is one.
    pub async fn list_folder(
        &mut self,
        repo: &Repo,
        folder: Option<&str>,
    ) -> Result<Listing, Problem> {
        if folder.is_some() && repo.folder.is_some() {
            let cause = "the folder is given both in the repository's URL and as a path";
            return Err(Problem::new(cause, "Give only one of them."));
        }
        let folder = inner_path(folder.or(repo.folder.as_deref()).unwrap_or(DEFAULT_FOLDER))?;
        let (url, commit) = self.pin(repo).await?;
        let listing = async {
            self.step(&format!("Listing the tasks of {url}"));
            let scratch = self.lock(&url).await?;
            let clone = Checkout::of(self, &scratch, &url, &commit, true).await?;
            let files = clone
                .git(&["ls-tree", "-r", "-z", "--name-only", &commit], b"")
                .await?;
            let files = lossy_text(&files);
            let tasks = files
                .split('\0')
                .filter_map(|file| match file.rsplit_once('/') {
                    Some((dir, CONFIG_FILE)) => Some(dir),
                    _ => (file == CONFIG_FILE).then_some(ROOT),
                });
            Ok(Vec::from_iter(tasks.map(str::to_owned)))
        };
        let mut all = (self.store)
            .remember(&["tasks", &url, &commit], listing)
            .await?;
        all.sort();
        let is_task = all.contains(&folder);
        let is_chosen = |path: &&String| match is_task {
            true => **path == folder,
            false => parent(path) == folder,
        };
        let tasks = all.iter().filter(is_chosen);
        let tasks = tasks.map(|path| self.git_task(&url, Some(&commit), path));
        let tasks = tasks.collect::<Result<Vec<_>, _>>()?;
        if tasks.is_empty() {
            let folders = BTreeSet::from_iter(all.iter().map(|it| parent(it)));
            let remedy = match Vec::from_iter(folders) {
                folders if folders.is_empty() => format!(
                    "It has no {CONFIG_FILE} at all. Name a data set of its registry.json with -d."
                ),
                folders => format!("Give --path one that has: {}.", some_of(&folders)),
            };
            let cause = format!("{url} has no tasks in the folder `{folder}`");
            return Err(Problem::new(cause, remedy));
        }
        Ok(Listing {
            name: Some(format!("{}/tree/{commit}/{folder}", repo.label)),
            tasks,
            warnings: Vec::new(),
        })
    }

    /// The address to store, and the commit.
    pub(super) async fn pin(&mut self, repo: &Repo) -> Result<(String, String), Problem> {
        let url = self.remote(&repo.url)?;
        let commit = (self.resolve(&url, repo.revision.as_deref().unwrap_or(HEAD))).await?;
        Ok((url, commit))
    }

    pub(super) async fn read_file(
        &self,
        url: &str,
        commit: &str,
        path: &str,
    ) -> Result<String, Problem> {
        let reading = async {
            self.step(&format!("Reading {path} of {url}"));
            let scratch = self.lock(url).await?;
            let mut clone = Checkout::of(self, &scratch, url, commit, true).await?;
            if clone
                .git(&["ls-tree", commit, "--", path], b"")
                .await?
                .is_empty()
            {
                let remedy =
                    "Name it with --registry-path, or leave out -d and give a folder to --path.";
                return Err(Problem::new(format!("{url} has no {path}"), remedy));
            }
            let blob = format!("{commit}:{path}");
            let bytes = clone
                .with_files(&[(&["cat-file", "blob", &blob], b"")])
                .await?;
            crate::input::decode(&bytes).map_err(|problem| problem.in_file(path))
        };
        self.store
            .remember(&["file", url, commit, path], reading)
            .await
    }

    /// The whole id of the commit that a branch, a tag or the start of an id stands for.
    pub(super) async fn resolve(&mut self, url: &str, revision: &str) -> Result<String, Problem> {
        if is_commit(revision) {
            return Ok(revision.to_lowercase());
        }
        let key = (url.to_owned(), revision.to_owned());
        if let Some(commit) = self.commits.get(&key) {
            return Ok(commit.clone());
        }
        self.step(&format!("Looking up {revision} in {url}"));
        let tag = format!("refs/tags/{revision}");
        // In the order of git itself. The form with ^{} is the commit of an annotated tag.
        let names = [
            &format!("{revision}^{{}}"),
            revision,
            &format!("{tag}^{{}}"),
            &tag,
            &format!("refs/heads/{revision}"),
        ];
        let args = [&["ls-remote", "--", "origin"][..], &names].concat();
        let refs = self.git(Path::new("/"), url, &[], &args, b"").await?;
        let refs = lossy_text(&refs);
        let commit_of = |name: &&str| {
            let mut pairs = refs.lines().filter_map(|line| line.split_once('\t'));
            pairs.find(|(id, own)| own == name && is_commit(id))
        };
        let commit = match names.iter().find_map(commit_of) {
            Some((id, _)) => id.to_owned(),
            None if is_hex(revision, 4..) => {
                let search = self.search_history(url, revision);
                self.store
                    .remember(&["commit", url, revision], search)
                    .await?
            }
            None => return Err(no_revision(url, revision)),
        };
        self.commits.insert(key, commit.clone());
        Ok(commit)
    }

    /// A server takes only whole ids, so this fetches the commits without their files.
    async fn search_history(&self, url: &str, start: &str) -> Result<String, Problem> {
        let scratch = self.lock(url).await?;
        let clone = Checkout::empty(self, &scratch, url, start).await?;
        let fetch = ["fetch", "--progress", "--tags", "--filter=tree:0", "origin"];
        clone.git(&fetch, b"").await?;
        let wanted = format!("{start}^{{commit}}");
        let found = clone.git(&["rev-parse", "--verify", &wanted], b"").await;
        let found = found.map_err(|_| no_revision(url, start))?;
        Ok(lossy_text(&found).trim().to_owned())
    }

    pub(super) async fn fetch_from_git(
        &self,
        url: &str,
        commit: &str,
        mut paths: Vec<String>,
    ) -> Result<(), Problem> {
        if !is_commit(commit) {
            return Err(no_revision(url, commit));
        }
        let origin = |path: &str| TaskOrigin::Git {
            url: url.to_owned(),
            commit: commit.to_owned(),
            path: path.to_owned(),
        };
        let scratch = self.lock(url).await?;
        paths.retain(|path| !self.store.has(&origin(path)));
        if paths.is_empty() {
            return Ok(());
        }
        let tasks = count(paths.len(), "task");
        self.step(&format!("Fetching {tasks} from {url} at {commit:.12}"));
        let mut clone = Checkout::of(self, &scratch, url, commit, true).await?;
        let quoted =
            |path: &String| format!("\"{}\"\n", path.replace('\\', r"\\").replace('"', r#"\""#));
        let folders = String::from_iter(paths.iter().map(quoted));
        let steps: [Step; 2] = [
            (&["sparse-checkout", "set", "--stdin"], folders.as_bytes()),
            (&["checkout", "--progress", "--detach", commit], b""),
        ];
        let is_whole = paths.iter().any(|path| path == ROOT);
        clone.with_files(&steps[usize::from(is_whole)..]).await?;
        for path in &paths {
            let mut above = Path::new(path).ancestors().map(|it| clone.dir.join(it));
            if !above.all(|dir| dir.symlink_metadata().is_ok_and(|it| it.is_dir())) {
                let cause = format!("{url} has no folder `{path}` at {commit:.12}");
                return Err(Problem::new(
                    cause,
                    "Correct the path. No part of it may be a link.",
                ));
            }
        }
        clone.fetch_large_files(&paths).await?;
        let is_removed = fs::remove_dir_all(clone.dir.join(".git"));
        is_removed.map_err(|error| cache::unwritable(&clone.dir, &error))?;
        (paths.iter()).try_for_each(|path| {
            self.store
                .add(&origin(path), &clone.dir.join(path), &scratch)
        })
    }

    /// `url` as it is stored.
    fn remote(&mut self, url: &str) -> Result<String, Problem> {
        let url = url.trim();
        let plain = without_login(url);
        // `HELPER::ADDRESS` would run a program.
        if url.is_empty() || url.starts_with('-') || pattern!(r"^[\w+.-]+::").is_match(url) {
            let cause = format!("{plain:?} is not a Git URL");
            return Err(Problem::new(cause, "Give one that `git clone` takes."));
        }
        if !url.contains(':') {
            let path = std::path::absolute(url).unwrap_or_else(|_| url.into());
            return Ok(path.to_string_lossy().into_owned());
        }
        if plain != url {
            self.logins.insert(plain.clone(), url.to_owned());
        }
        Ok(plain)
    }

    fn with_login<'u>(&'u self, url: &'u str) -> &'u str {
        self.logins.get(url).map_or(url, String::as_str)
    }

    async fn lock(&self, url: &str) -> Result<Scratch, Problem> {
        let waiting = || self.step(&format!("Waiting for another run that fetches from {url}"));
        self.store.lock(Some(url), waiting).await
    }

    async fn git(
        &self,
        dir: &Path,
        url: &str,
        settings: &[&str],
        args: &[&str],
        input: &[u8],
    ) -> Result<Vec<u8>, Problem> {
        let mut command = Command::new("git");
        // Not in the clone's own settings, where a password would outlast a kill.
        command.args(["-c", &format!("remote.origin.url={}", self.with_login(url))]);
        let settings = SETTINGS.split_whitespace().chain(settings.iter().copied());
        command.args(settings.flat_map(|setting| ["-c", setting]));
        command
            .arg("--literal-pathspecs")
            .args(args)
            .current_dir(dir);
        UNSET
            .split_whitespace()
            .for_each(|name| _ = command.env_remove(name));
        command.envs(
            DEFAULTS
                .into_iter()
                .filter(|(name, _)| std::env::var_os(name).is_none()),
        );
        let ended = match program::run(&mut command, input, |line| self.detail(line)).await {
            Ok(ended) => ended,
            Err(error) => {
                let cause = format!("fetching from {url} takes git, which cannot be run: {error}");
                return Err(Problem::new(cause, "Install git 2.26 or newer."));
            }
        };
        if ended.code == Some(0) {
            return Ok(ended.stdout);
        }
        let said = without_login(&ended.last_words);
        Err(Problem::new(
            format!("`git {}` failed for {url}:{said}", args[0]),
            "Check the address, the commit and the network, and that `git clone` needs no typed password for it.",
        ))
    }
}

fn is_commit(text: &str) -> bool {
    is_hex(text, 40..=40) || is_hex(text, 64..=64)
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or(ROOT, |(parent, _)| parent)
}

fn no_revision(url: &str, revision: &str) -> Problem {
    Problem::new(
        format!("{url} has no branch, tag or commit `{revision}`"),
        "`git ls-remote` lists the branches and tags. Write one that has a slash as REPO@BRANCH.",
    )
}

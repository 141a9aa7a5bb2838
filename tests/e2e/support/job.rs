//! Reads what a job has written.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use walkdir::WalkDir;

use super::{Ran, assert_fits_the_schemas, assert_has, checkout, docker, harbor_python};

pub struct Job {
    pub dir: PathBuf,
}

pub struct Trial {
    pub dir: PathBuf,
}

impl Job {
    pub fn json(&self, name: &str) -> Value {
        read_json(&self.dir.join(name))
    }

    /// Those that have begun, sorted by name.
    pub fn trials(&self) -> Vec<Trial> {
        let entries = fs::read_dir(&self.dir).into_iter().flatten();
        let mut dirs: Vec<_> = entries
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_dir())
            .collect();
        dirs.sort();
        dirs.into_iter().map(|dir| Trial { dir }).collect()
    }

    pub fn find(&self, task: &str) -> Option<Trial> {
        let start = format!("{task}__");
        self.trials().into_iter().find(|trial| {
            trial
                .dir
                .file_name()
                .unwrap()
                .to_string_lossy()
                .starts_with(&start)
        })
    }

    #[track_caller]
    pub fn trial(&self, task: &str) -> Trial {
        self.find(task)
            .unwrap_or_else(|| panic!("no trial of {task} has begun"))
    }

    /// Whether the task's trial has, by now, written `text` into `file`.
    pub fn has_logged(&self, task: &str, file: &str, text: &str) -> bool {
        self.find(task)
            .and_then(|trial| fs::read_to_string(trial.dir.join(file)).ok())
            .is_some_and(|log| log.contains(text))
    }

    /// The ids of its containers, with `flags` of `docker ps`.
    pub fn containers(&self, flags: &[&str]) -> Vec<String> {
        let label = format!(
            "--filter=label=bench.job={}",
            self.json("plan.json")["id"].as_str().unwrap()
        );
        docker(&[&["ps", "--quiet", &label], flags].concat())
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// The container that the task's trial has asked for last, as opposed to another's spare.
    pub fn container_of(&self, task: &str) -> String {
        let log = self.trial(task).text("trial.log");
        let (_, rest) = log.rsplit_once(" container bench-").unwrap();
        format!("bench-{}", rest.lines().next().unwrap())
    }

    /// Every path below the job, of whatever kind.
    pub fn paths(&self) -> Vec<PathBuf> {
        WalkDir::new(&self.dir)
            .into_iter()
            .map(|entry| entry.unwrap().path().to_owned())
            .collect()
    }

    #[track_caller]
    pub fn assert_nowhere(&self, secret: &str) {
        for path in self.paths().iter().filter(|path| path.is_file()) {
            assert!(
                !read_text(path).contains(secret),
                "{} holds {secret}",
                path.display()
            );
        }
    }

    #[track_caller]
    pub fn assert_harbor_reads(&self) {
        self.assert_harbor_reads_with(&[]);
    }

    /// `flags` go to check_harbor_reads.py.
    #[track_caller]
    pub fn assert_harbor_reads_with(&self, flags: &[&str]) {
        let checked = Ran::of(
            harbor_python()
                .arg(checkout("tests/support/check_harbor_reads.py"))
                .arg(&self.dir)
                .args(flags),
        )
        .expect(0);
        assert_has(&checked.stdout, &["trajectory.json", " 0 rejected"]);
        assert_fits_the_schemas(&self.dir);
    }
}

impl Trial {
    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        read_json(&self.dir.join(name))
    }

    #[track_caller]
    pub fn text(&self, name: &str) -> String {
        read_text(&self.dir.join(name))
    }

    pub fn has(&self, name: &str) -> bool {
        self.dir.join(name).exists()
    }

    #[track_caller]
    pub fn result(&self) -> Value {
        self.json("result.json")
    }

    /// A field of what bench adds to the result.
    pub fn detail(&self, name: &str) -> Value {
        self.result()["bench"][name].take()
    }

    pub fn reward(&self) -> Option<f64> {
        self.result()["verifier_result"]["rewards"]["reward"].as_f64()
    }

    #[track_caller]
    pub fn assert_reward(&self, expected: f64) -> &Self {
        assert_eq!(self.reward(), Some(expected), "{}", self.logs());
        self
    }

    /// Also that there is no verdict, in the result or in a reward file.
    #[track_caller]
    pub fn assert_error(&self, exception_type: &str, message_parts: &[&str]) -> &Self {
        let result = self.result();
        assert_eq!(
            result["exception_info"]["exception_type"],
            exception_type,
            "{}",
            self.logs()
        );
        assert_has(
            result["exception_info"]["exception_message"]
                .as_str()
                .unwrap(),
            message_parts,
        );
        assert_eq!(result["verifier_result"], Value::Null);
        assert!(!self.has("verifier/reward.txt") && !self.has("verifier/reward.json"));
        self
    }

    /// The flag of this kind.
    #[track_caller]
    pub fn flag(&self, kind: &str) -> Value {
        let flags = self.detail("flags");
        let flag = flags
            .as_array()
            .unwrap()
            .iter()
            .find(|flag| flag["kind"] == kind);
        flag.unwrap_or_else(|| panic!("no flag {kind}: {}", self.logs()))
            .clone()
    }

    pub fn logs(&self) -> String {
        let present = [
            "trial.log",
            "exception.txt",
            "agent/oracle.txt",
            "agent/claude-code.stderr.txt",
            "verifier/test-stdout.txt",
        ]
        .into_iter()
        .filter(|name| self.has(name));
        present
            .map(|name| {
                format!(
                    "\n--- {}\n{:.3000}",
                    self.dir.join(name).display(),
                    self.text(name)
                )
            })
            .collect()
    }
}

#[track_caller]
fn read_text(path: &Path) -> String {
    let mut bytes = fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    if path.to_string_lossy().ends_with(".jsonl.zst") {
        // One that is still being written has no end yet.
        let packed = std::mem::take(&mut bytes);
        let _ = zstd::stream::copy_decode(&packed[..], &mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[track_caller]
fn read_json(path: &Path) -> Value {
    serde_json::from_str(&read_text(path)).unwrap()
}

//! What a compose file mounts of its task and of the logs. Each trial mounts a copy in a volume, so
//! that none can change the task, and so that a remote engine has the files too.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::sandbox::roots_header;
use crate::task::compose::{LOGS_STAND_IN, MAIN, Project, entries_mut, push, within};
use crate::tree;

const TASK: &str = "task";
const LOGS: &str = "logs";

/// Paths in the volume, below `TASK` or `LOGS`.
pub struct Files {
    task_dir: PathBuf,
    places: BTreeSet<PathBuf>,
}

impl Files {
    /// Also has `main` mount the logs that it shares, and no others.
    pub fn find(model: &mut Value, project: &Project) -> Self {
        let mounts = &mut model["services"][MAIN]["volumes"];
        if let Value::Array(mounts) = mounts {
            mounts.retain(|mount| {
                let source = mount["source"].as_str().unwrap_or_default();
                mount["target"] != source.replacen(LOGS_STAND_IN, "/logs", 1)
                    || !source.starts_with(LOGS_STAND_IN)
            });
        }
        for folder in project.shared_logs() {
            let source = folder.replacen("/logs", LOGS_STAND_IN, 1);
            push(
                mounts,
                json!({"type": "bind", "source": source, "target": folder}),
            );
        }
        let mut files = Self {
            task_dir: project.task_dir.clone(),
            places: BTreeSet::new(),
        };
        files.places = sources(model).filter_map(|it| files.place_of(it)).collect();
        files
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// None for a path of the host, to which the user has agreed.
    fn place_of(&self, source: &Value) -> Option<PathBuf> {
        let path = Path::new(source.as_str()?);
        let (top, rest) = match path.strip_prefix(LOGS_STAND_IN) {
            Ok(rest) => (LOGS, rest.to_owned()),
            Err(_) => (TASK, within(&self.task_dir, path)?),
        };
        let plain = rest.iter().filter(|part| *part != "..");
        Some(Path::new(top).iter().chain(plain).collect())
    }

    /// `root` is where the engine keeps the volume.
    pub fn mount_from(&self, model: &mut Value, root: &str) {
        for source in sources(model) {
            if let Some(place) = self.place_of(source) {
                *source = Path::new(root).join(place).to_string_lossy().into();
            }
        }
    }

    pub fn pack(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(out);
        archive.follow_symlinks(false);
        for place in &self.places {
            let original = place
                .strip_prefix(TASK)
                .map(|rest| self.task_dir.join(rest));
            let Some(original) = original.ok().filter(|path| path.exists()) else {
                let mut header = roots_header(0o777, 0);
                header.set_entry_type(tar::EntryType::Directory);
                archive.append_data(&mut header, place, io::empty())?;
                continue;
            };
            archive.append_path_with_name(&original, place)?;
            if original.is_dir() {
                for entry in tree::walk(&original)? {
                    archive.append_path_with_name(
                        original.join(&entry.path),
                        place.join(&entry.path),
                    )?;
                }
            }
        }
        archive.into_inner()?.flush()
    }
}

/// Each path on the host that the model mounts.
fn sources(model: &mut Value) -> impl Iterator<Item = &mut Value> {
    let mut found = Vec::new();
    for (section, table) in entries_mut(Some(model)) {
        for (_, item) in entries_mut(Some(table)) {
            match section.as_str() {
                "secrets" | "configs" => found.extend(item.get_mut("file")),
                "services" => {
                    let mounts = item.get_mut("volumes").and_then(Value::as_array_mut);
                    let binds = mounts
                        .into_iter()
                        .flatten()
                        .filter(|it| it["type"] == "bind");
                    found.extend(binds.filter_map(|mount| mount.get_mut("source")));
                }
                _ => {}
            }
        }
    }
    found.into_iter()
}

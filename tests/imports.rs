//! Imports point down the table in docs/architecture.md.

use std::fs;
use std::path::Path;

/// From the top. A module may use those after it, and any of the single files beside `main.rs`.
const LAYERS: [&str; 18] = [
    "cli",
    "dataset",
    "web",
    "analysis",
    "job",
    "plan",
    "fetch",
    "trial",
    "agent",
    "relay",
    "sandbox",
    "guest",
    "treatment",
    "destination",
    "record",
    "task",
    "policy",
    "model",
];

/// The first name of each `crate::` path in the product's files under `dir`, with the file.
fn imports(dir: &Path) -> Vec<(String, String)> {
    let is_test = |entry: &walkdir::DirEntry| entry.path().file_stem().unwrap() == "tests";
    let files = walkdir::WalkDir::new(dir).into_iter();
    let mut found = Vec::new();
    for file in files.filter_entry(|entry| !is_test(entry)) {
        let path = file.unwrap().into_path();
        if path.extension().is_some_and(|ending| ending == "rs") {
            for rest in fs::read_to_string(&path).unwrap().split("crate::").skip(1) {
                let end = rest.find(if rest.starts_with('{') { '}' } else { '\n' });
                let used = rest[..end.unwrap_or(rest.len())].to_owned();
                found.push((used, path.display().to_string()));
            }
        }
    }
    found
}

fn names(used: &str, module: &str) -> bool {
    let first = |path: &str| {
        let mut words = path
            .trim()
            .split(|c: char| !c.is_alphanumeric() && c != '_');
        words.next() == Some(module)
    };
    match used.strip_prefix('{') {
        Some(list) => list.split(',').any(first),
        None => first(used),
    }
}

#[test]
fn imports_point_down() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut upward = Vec::new();
    for entry in fs::read_dir(&source).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let is_single_file = source.join(name).with_extension("rs").is_file();
        let place = LAYERS.iter().position(|layer| *layer == name);
        assert!(place.is_some() || is_single_file, "{name} has no layer");
        if name == "guest" {
            // It is compiled as a crate of its own.
            continue;
        }
        let above = &LAYERS[..place.unwrap_or(LAYERS.len())];
        let points_up = |(used, _): &(String, _)| above.iter().any(|layer| names(used, layer));
        upward.extend(imports(&path).into_iter().filter(points_up));
    }
    assert_eq!(upward, []);
}

#[cfg(feature = "kubernetes")]
#[test]
fn the_cluster_uses_nothing_of_dockers() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/sandbox/kubernetes");
    for file in walkdir::WalkDir::new(dir) {
        let path = file.unwrap().into_path();
        // The tests of its images put theirs on an engine.
        let is_code = path.is_file() && !path.ends_with("images/tests.rs");
        let uses_it = is_code && fs::read_to_string(&path).unwrap().contains("docker::");
        assert!(!uses_it, "{}", path.display());
    }
}

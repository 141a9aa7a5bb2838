use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::unpack::{Unpacker, relocate};
use crate::agent::program::letter_case::check_installed;

/// A file's text, or a link's target after `->`.
fn tarball(files: &[(&str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(0);
        if let Some(target) = text.strip_prefix("->") {
            header.set_entry_type(tar::EntryType::Symlink);
            builder.append_link(&mut header, path, target).unwrap();
        } else {
            header.set_size(text.len() as u64);
            (builder.append_data(&mut header, path, text.as_bytes())).unwrap();
        }
    }
    builder.into_inner().unwrap()
}

#[test]
fn a_package_cannot_write_through_a_link_that_leads_out() {
    let dir = tempfile::tempdir().unwrap();
    let paths = json!({"paths": [{"_path": "up"}, {"_path": "up/new/file"}]}).to_string();
    let files = [
        ("info/paths.json", paths.as_str()),
        ("up", "->.."),
        ("up/new/file", "x"),
    ];
    let (archive, bytes) = (dir.path().join("a.tar.bz2"), tarball(&files));
    let mut packed = bzip2::read::BzEncoder::new(&bytes[..], Default::default());
    std::io::copy(&mut packed, &mut fs::File::create(&archive).unwrap()).unwrap();
    let refused = Unpacker::new(&dir.path().join("env"), "/env").add(&archive);
    assert!(refused.unwrap_err().to_string().contains("leads out"));
    assert!(!dir.path().join("new").exists());
}

#[test]
fn spellings_that_uv_or_npm_would_merge_are_refused() {
    let check = |files: &[(&str, &[u8])]| {
        let dir = tempfile::tempdir().unwrap();
        for (path, bytes) in files {
            let path = dir.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        let at = |name: &str| Path::join(dir.path(), name);
        fs::create_dir_all(at("root")).unwrap();
        let checked = check_installed(&at("root"), &at("npm"));
        checked.err().map(|it| it.cause).unwrap_or_default()
    };
    let wheel = |listed: &str| {
        check(&[
            ("root/lib/site-packages/Crypto/a.py", b""),
            (
                "root/lib/site-packages/x.dist-info/RECORD",
                listed.as_bytes(),
            ),
        ])
    };
    assert_eq!(wheel("Crypto/a.py,sha256=x,0\r\n../../bin/x,,\r\n"), "");
    assert!(wheel("crypto/b.py,,\n").contains("site-packages/Crypto and lib/site-packages/crypto"));

    let lock = br#"{"packages": {"": {}, "node_modules/Ab": {}, "node_modules/ab": {}}}"#;
    assert!(check(&[("root/package-lock.json", lock)]).contains("node_modules/ab"));
    let package = |other: &str| {
        let bytes = tarball(&[("package/a.js", ""), (other, "")]);
        let mut packed = Vec::new();
        let mut encoder = flate2::read::GzEncoder::new(&bytes[..], Default::default());
        std::io::copy(&mut encoder, &mut packed).unwrap();
        check(&[("npm/ab/cd", &packed), ("npm/index", b"no tarball")])
    };
    assert_eq!(package("package/b.js"), "");
    assert!(package("package/A.js").contains("package/a.js and package/A.js"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn relocating_changes_each_string_and_moves_none_in_a_binary(
        strings in prop::collection::vec("(/old/place|[a-c:/]){0,6}", 0..5),
    ) {
        let moved = |is_binary| {
            let bytes = strings.join("\0").into_bytes();
            String::from_utf8(relocate(&bytes, b"/old/place", b"/new", is_binary).unwrap()).unwrap()
        };
        prop_assert_eq!(moved(false), strings.join("\0").replace("/old/place", "/new"));
        let padded = |old: &String| format!("{:\0<1$}", old.replace("/old/place", "/new"), old.len());
        prop_assert_eq!(moved(true), Vec::from_iter(strings.iter().map(padded)).join("\0"));
    }
}

use super::*;

#[test]
fn a_guest_that_does_not_fit_the_engine_says_what_to_install() {
    let (own, other, target) = if cfg!(target_arch = "aarch64") {
        (Arch::Aarch64, Arch::X86_64, "x86_64-unknown-linux-musl")
    } else {
        (Arch::X86_64, Arch::Aarch64, "aarch64-unknown-linux-musl")
    };
    let prebuilt = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&prebuilt, BUILT_IN).unwrap();
    for path in [None, Some(prebuilt.path())] {
        assert!(load(own, path).is_ok());
        if path.is_none() && !OTHER.is_empty() {
            assert_eq!(load(other, path).unwrap().digest, sha256(OTHER));
            continue;
        }
        let remedy = load(other, path).err().unwrap().remedy;
        assert!(remedy.contains(&format!("rustup target add {target}")));
    }
    let missing = load(own, Some(&prebuilt.path().with_extension("missing")));
    assert!(
        missing
            .err()
            .unwrap()
            .cause
            .contains("cannot read BENCH_GUEST")
    );
}

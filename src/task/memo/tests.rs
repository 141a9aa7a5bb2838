use std::cell::Cell;
use std::fs;
use std::os::unix::fs::FileExt;

use super::*;
use crate::text::sha256;

/// As an editor would that hides its work: the inode, the size and the modification time stay.
fn overwrite(path: &Path, byte: u8) {
    let file = File::options().write(true).open(path).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(&[byte], 0).unwrap();
    file.set_modified(modified).unwrap();
}

#[test]
fn an_edit_straight_after_a_read_is_seen_although_size_and_time_are_kept() {
    let dir = tempfile::tempdir().unwrap();
    for (size, edits) in [(10, 200), (LARGE_BYTES as usize, 4)] {
        let (path, mut content) = (dir.path().join(size.to_string()), vec![0; size]);
        fs::write(&path, &content).unwrap();
        for byte in 1..=edits {
            assert_eq!(file_digest(&path).unwrap(), sha256(&content));
            assert_eq!(*read_start(&path, 4).unwrap(), content[..4]);
            overwrite(&path, byte);
            content[0] = byte;
            assert_eq!(known_digest(&path), None);
        }
    }
}

#[test]
fn a_file_is_read_again_only_after_an_edit_even_one_during_the_read() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("file");
    fs::write(&path, vec![0; LARGE_BYTES as usize]).unwrap();
    let (memo, n_reads) = (Memo::<u8>::new(0, |_| 0), Cell::new(0));
    let first_byte = |meanwhile: Option<u8>| {
        let read = |file: &mut dyn Read| {
            let mut byte = [0];
            file.read_exact(&mut byte)?;
            n_reads.set(n_reads.get() + 1);
            meanwhile.into_iter().for_each(|it| overwrite(&path, it));
            Ok(byte[0])
        };
        (memo.read(&path, u64::MAX, read).unwrap(), n_reads.get())
    };
    assert_eq!(first_byte(Some(1)), (0, 1));
    assert_eq!([first_byte(None), first_byte(None)], [(1, 2); 2]);
    overwrite(&path, 2);
    assert_eq!([first_byte(None), first_byte(None)], [(2, 3); 2]);
}

fn version(key: u8, bytes: u64, changed_at: (i64, i64)) -> Version {
    Version {
        key: [key; 16],
        limit: u64::MAX,
        bytes,
        changed_at,
    }
}

#[test]
fn a_time_is_trusted_only_once_its_tick_is_over() {
    let now = jiff::Timestamp::from_millisecond(100_500).unwrap();
    let rest = |changed_at| Some(version(0, 0, changed_at).rest_of_tick(now)?.as_millis());
    assert_eq!(rest((100, 400_000_000)), Some(0));
    assert_eq!(rest((100, 490_000_000)), Some(15));
    assert_eq!([rest((100, 0)), rest((98, 0))], [Some(1525), Some(0)]);
    assert_eq!([rest((101, 1)), rest((0, 0))], [None, None]);
}

#[test]
fn small_files_are_forgotten_when_the_room_is_full_and_large_ones_are_not() {
    let memo = Memo::<u8>::new(2 * ENTRY_BYTES, |_| 0);
    let versions = [(0, LARGE_BYTES), (1, 10), (2, 10), (3, 10)];
    let versions = versions.map(|(key, bytes)| version(key, bytes, (1, 1)));
    versions.iter().for_each(|it| memo.keep(it, it.key[0]));
    assert_eq!(
        versions.map(|it| memo.get(&it)),
        [Some(0), None, None, Some(3)]
    );
}

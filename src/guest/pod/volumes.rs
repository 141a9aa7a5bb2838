//! What the services of a pod mount, as Docker would have made it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use super::tree;
use crate::wire::pod::{
    ETC_DIR, ETC_FILES, FILES_DIR, PROGRAMS_SOURCE, PROGRAMS_TARGET, TMPFS_DIR, VOLUMES_DIR,
};
use crate::{Result, executor, mounts};

/// The kubelet would make a directory that all may write to, in place of whatever is missing.
pub fn create(n_sidecars: usize, n_volumes: usize) -> Result<()> {
    let root = Path::new(PROGRAMS_TARGET);
    let files = Path::new(PROGRAMS_SOURCE).join(FILES_DIR);
    if files.exists() {
        fs::create_dir_all(root.join(FILES_DIR))?;
        executor::run(tree::mirror(&files, &root.join(FILES_DIR), &[]))?;
    }
    for index in 0..n_sidecars {
        let dir = root.join(ETC_DIR).join(index.to_string());
        fs::create_dir_all(&dir)?;
        for name in ETC_FILES {
            let pods = fs::read(Path::new("/etc").join(name));
            fs::write(dir.join(name), pods.unwrap_or_default())?;
        }
    }
    for index in 0..n_volumes {
        fs::create_dir_all(root.join(VOLUMES_DIR).join(index.to_string()))?;
    }
    for tmpfs in fs::read_dir(root.join(TMPFS_DIR)).into_iter().flatten() {
        fs::set_permissions(tmpfs?.path(), Permissions::from_mode(0o1777))?;
    }
    Ok(())
}

/// An empty volume gets what the image has in its place. `pairs` are such a place, then the volume.
pub fn seed(pairs: &[&str]) -> Result<()> {
    for [place, volume] in pairs.as_chunks::<2>().0 {
        let (place, volume) = (Path::new(place), Path::new(volume));
        if !place.is_dir() || fs::read_dir(volume)?.next().is_some() {
            continue;
        }
        let points = mounts::points()?;
        let below = points.iter().filter_map(|it| it.strip_prefix(place).ok());
        let below = below.filter(|it| it.iter().next().is_some());
        let not_the_images = Vec::from_iter(below.map(|it| volume.join(it)));
        executor::run(tree::mirror(place, volume, &not_the_images))?;
        let found = fs::metadata(place)?;
        chown(volume, Some(found.uid()), Some(found.gid()))?;
        fs::set_permissions(volume, found.permissions())?;
    }
    Ok(())
}

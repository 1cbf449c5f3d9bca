//! Owns where a worker's short-lived files go, and their removal.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// A Unix socket's path has room for 107 bytes, and libraries put theirs a few folders below `TMPDIR`.
const MAX_TEMP_BYTES: usize = 32;

/// The two folders of one worker process. The keeper removes both, however the worker ends.
pub struct Folders {
    /// In the state folder, so that files move from here into the store without being copied.
    pub work: PathBuf,
    /// Has a short path.
    pub temp: PathBuf,
}

impl Folders {
    /// Only names them: they may be made once the state folder is locked.
    pub fn name(state: &Path, boot: u64) -> Self {
        let temp = Some(std::env::temp_dir()).filter(|temp| {
            temp.is_absolute()
                && temp.is_dir()
                && temp.to_str().is_some_and(|text| text.len() <= MAX_TEMP_BYTES)
        });
        let name = format!("tunefork-{:010x}", boot >> 24);
        Self { work: state.join("work").join(&name), temp: temp.unwrap_or_else(|| "/tmp".into()).join(name) }
    }

    /// Also clears away what a worker left that went down with its machine.
    pub fn create(&self) -> io::Result<()> {
        let earlier =
            self.work.parent().and_then(|all| fs::read_dir(all).ok()).into_iter().flatten().flatten();
        for name in earlier.map(|entry| entry.file_name()).filter(|name| is_ours(name)) {
            remove_now(&self.work.with_file_name(&name));
            remove_now(&self.temp.with_file_name(&name));
        }
        fs::create_dir_all(&self.work)?;
        DirBuilder::new().mode(0o700).create(&self.temp)
    }
}

/// The state folder may be one in which the user keeps other things.
fn is_ours(name: &OsStr) -> bool {
    let digits = name.to_str().and_then(|name| name.strip_prefix("tunefork-"));
    digits.is_some_and(|digits| digits.len() == 10 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// A folder that may not exist yet, and that is removed when this is dropped.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&path)?;
        Ok(Self(path))
    }

    /// Removes it if it is empty, and says whether it is gone.
    pub fn vanishes(&self) -> bool {
        fs::remove_dir(&self.0).err().is_none_or(|error| error.kind() == ErrorKind::NotFound)
    }

    /// Returns once it is gone.
    pub async fn remove(mut self) {
        if !self.vanishes() {
            let path = self.0.clone();
            crate::blocking(move || remove_now(&path)).await;
        }
        self.0.clear();
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if !self.0.as_os_str().is_empty() && !self.vanishes() {
            let path = std::mem::take(&mut self.0);
            tokio::task::spawn_blocking(move || remove_now(&path));
        }
    }
}

/// Removes a folder, even one in which a trial has made folders read-only.
pub fn remove_now(folder: &Path) {
    if fs::remove_dir_all(folder).is_err_and(|error| error.kind() != ErrorKind::NotFound) {
        let mut pending = vec![folder.to_owned()];
        while let Some(next) = pending.pop() {
            let _ = fs::set_permissions(&next, Permissions::from_mode(0o700));
            let entries = fs::read_dir(next).into_iter().flatten().flatten();
            pending
                .extend(entries.filter(|e| e.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path()));
        }
        match fs::remove_dir_all(folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!("cannot remove {}: {error}", folder.display());
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_worker_clears_away_an_earlier_ones_folders_and_nothing_else() {
        let state = tempfile::tempdir().unwrap();
        let [earlier, new] = [(); 2].map(|()| Folders::name(state.path(), rand::random()));
        earlier.create().unwrap();
        let users = state.path().join("work/tunefork-notes");
        fs::create_dir(&users).unwrap();

        new.create().unwrap();
        remove_now(&new.temp);
        assert_eq!(
            [earlier.work, earlier.temp, users, new.work].map(|path| path.exists()),
            [false, false, true, true]
        );
    }
}

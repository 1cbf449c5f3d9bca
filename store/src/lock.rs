//! Gives a state folder one owner at a time.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use crate::error::cannot;

/// Held until it is dropped or the process ends, however it ends.
#[derive(Debug)]
pub struct FolderLock(File);

/// Locks a folder through the file `.lock` in it, first creating it for its owner alone if need be.
/// Fails with [`ErrorKind::WouldBlock`], naming the holder, if it is locked already.
pub fn lock_folder(folder: impl AsRef<Path>) -> io::Result<FolderLock> {
    let folder = folder.as_ref();
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(cannot("create", folder))?;
    let path = folder.join(".lock");
    let opened = File::options().read(true).append(true).create(true).mode(0o600).open(&path);
    let mut file = opened.map_err(cannot("open", &path))?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::Error(error)) => return Err(cannot("lock", &path)(error)),
        Err(TryLockError::WouldBlock) => {
            let holder = io::read_to_string(file).unwrap_or_default();
            let holder = holder.lines().next().unwrap_or("another process");
            let message = format!(
                "{} is in use by {holder}\n\nhint: stop that process, or use another folder",
                folder.display()
            );
            return Err(io::Error::new(ErrorKind::WouldBlock, message));
        }
    }
    let host = rustix::system::uname();
    let holder = format!("process {} on {}\n", std::process::id(), host.nodename().to_string_lossy());
    file.set_len(0).and_then(|()| file.write_all(holder.as_bytes())).map_err(cannot("write", &path))?;
    Ok(FolderLock(file))
}

impl Drop for FolderLock {
    /// Closing would not be enough while a forked child still has the descriptor.
    fn drop(&mut self) {
        drop(self.0.unlock());
    }
}

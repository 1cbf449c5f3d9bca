//! Owns the locks that a driver holds on its folders.
//!
//! They are POSIX record locks, since children that a driver forks inherit `flock`s and would keep them after
//! its death. Record locks do not keep out their own process, so those that it holds are listed here.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

/// The holder's process id, so that a forked child does not take its parent's entries for its own, and the
/// folder's device and inode.
type Key = (u32, u64, u64);

static HELD: Mutex<BTreeSet<Key>> = Mutex::new(BTreeSet::new());

/// The file that is locked. It names its holder, and is empty until there has been one.
const LOCK_FILE: &str = "lock";

pub(crate) struct Lock {
    key: Key,
    file: Option<File>,
}

/// Says who holds the lock.
pub(crate) struct Busy(pub String);

fn held() -> MutexGuard<'static, BTreeSet<Key>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

fn key(folder: &Path) -> io::Result<Key> {
    fs::metadata(folder).map(|about| (process::id(), about.dev(), about.ino()))
}

fn on_this_host() -> String {
    format!(" on {}", rustix::system::uname().nodename().to_string_lossy())
}

impl Lock {
    /// Whether a process on this machine has held the lock, and certainly holds it no more.
    pub fn is_abandoned(folder: &Path) -> bool {
        let held = held();
        let probe = || {
            let file = File::options().read(true).write(true).open(folder.join(LOCK_FILE))?;
            fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)?;
            io::read_to_string(file)
        };
        // The holder's name is written once it has the lock, so an empty file must not be locked here.
        key(folder).is_ok_and(|key| !held.contains(&key))
            && fs::metadata(folder.join(LOCK_FILE)).is_ok_and(|file| file.len() > 0)
            && probe().is_ok_and(|holder| holder.ends_with(&on_this_host()))
    }

    pub fn take(folder: &Path) -> io::Result<Result<Self, Busy>> {
        let key = key(folder)?;
        let mut held = held();
        if held.contains(&key) {
            return Ok(Err(Busy("this process".into())));
        }
        let path = folder.join(LOCK_FILE);
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => return Ok(Err(Busy(io::read_to_string(file)?))),
            // Some cluster file systems are mounted without locks, and are no less usable for it.
            Ok(()) | Err(Errno::NOLCK | Errno::NOSYS | Errno::NOTSUP) => {}
            Err(other) => return Err(other.into()),
        }
        file.set_len(0)?;
        file.write_all(format!("process {}{}", process::id(), on_this_host()).as_bytes())?;
        held.insert(key);
        Ok(Ok(Self { key, file: Some(file) }))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let mut held = held();
        // Closing any descriptor of the file unlocks it, so no other thread may open it before this.
        self.file = None;
        held.remove(&self.key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_keeps_out_its_own_process_until_it_is_dropped() {
        let folder = tempfile::tempdir().unwrap();
        let first = Lock::take(folder.path()).unwrap();
        assert!(first.is_ok());
        assert!(Lock::take(folder.path()).unwrap().is_err());
        drop(first);
        assert!(Lock::take(folder.path()).unwrap().is_ok());
    }
}

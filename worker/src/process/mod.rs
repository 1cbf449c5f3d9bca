//! Starting, hearing from and ending processes. With `machine`, this holds the calls that only Linux has.

pub mod inlet;
pub mod keeper;
pub mod parent;
pub mod procfs;

use rustix::process::{Pid, Signal};

/// A process that has gone already is no error.
pub fn signal(pid: i32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

/// Signals a process, and then each descendant as it is found, so that one that is stopped starts no more.
pub fn signal_tree(root: i32, what: Signal) {
    let mut pending = vec![root];
    while let Some(pid) = pending.pop() {
        signal(pid, what);
        pending.extend(procfs::children(pid));
    }
}

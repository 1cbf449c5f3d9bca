//! Owns the keeper: a small process, forked from the worker, that is the ancestor of every template and trial.
//!
//! It makes sure that nothing outlives its owner. A trial adopts its own orphans while it lives; when it dies
//! they pass to the keeper, whatever session or group they have moved to, and the keeper kills every child
//! that it did not start. When the worker's socket closes, as it does even on `kill -9`, it kills the rest.

use std::collections::{HashMap, HashSet};
use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, ptr};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::process::{Signal, getpid, set_child_subreaper};
use tunefork_core::resources::Bytes;

use super::{procfs, signal};
use crate::folders;
use crate::protocol::{self, DESCRIPTOR, Death, FromParent, Invocation, ToKeeper};

/// Python's resource tracker frees a dead trial's shared memory and semaphores, and then exits by itself.
const TRACKER_GRACE: Duration = Duration::from_secs(1);

/// A process that survives SIGKILL for this long is stuck in the kernel, or another user's.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

/// Forks the keeper, which removes `scratch` when it ends. No thread may have been started yet.
pub fn start(scratch: &[PathBuf]) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    // Should the keeper die first, its wards come to the worker, for `end_all`.
    set_child_subreaper(Some(getpid()))?;
    // SAFETY: the process has one thread, so the child may do anything.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            drop(ours);
            if let Err(error) = Keeper::new(theirs).and_then(Keeper::serve) {
                tracing::debug!(%error, "the keeper has lost its worker");
            }
            end_all(scratch);
            std::process::exit(0)
        }
        _ => Ok(ours),
    }
}

/// Kills every descendant of this process, waits until they are gone, and removes `scratch`.
pub fn end_all(scratch: &[PathBuf]) {
    let mut orphans = Orphans::default();
    while {
        while reap().is_some() {}
        !orphans.kill(&HashSet::new())
    } {
        std::thread::sleep(Duration::from_millis(2));
    }
    scratch.iter().for_each(|folder| folders::remove_now(folder));
}

struct Keeper {
    worker: UnixStream,
    exits: fs::File,
    started: HashSet<i32>,
    orphans: Orphans,
    unanswered_sweeps: usize,
}

impl Keeper {
    fn new(worker: UnixStream) -> io::Result<Self> {
        rustix::process::setsid()?;
        set_child_subreaper(Some(getpid()))?;
        rustix::thread::set_name(c"tunefork-keeper")?;
        let null = fs::File::options().read(true).write(true).open("/dev/null")?;
        // SAFETY: plain calls on descriptors that are open and on signal sets that live through them.
        let exits = unsafe {
            libc::dup2(null.as_raw_fd(), 0);
            libc::dup2(null.as_raw_fd(), 1);
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            // A batch system signals every process of a job, and the keeper must be the last to go.
            let blocked =
                signal_set(&[libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGUSR1]);
            libc::sigprocmask(libc::SIG_BLOCK, &blocked, ptr::null_mut());
            match libc::signalfd(-1, &signal_set(&[libc::SIGCHLD]), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => fs::File::from_raw_fd(descriptor),
            }
        };
        Ok(Self { worker, exits, started: HashSet::new(), orphans: Orphans::default(), unanswered_sweeps: 0 })
    }

    fn serve(mut self) -> io::Result<()> {
        let mut is_clean = true;
        loop {
            let mut sources =
                [PollFd::new(&self.worker, PollFlags::IN), PollFd::new(&self.exits, PollFlags::IN)];
            let patience = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
            rustix::io::retry_on_intr(|| {
                rustix::event::poll(&mut sources, (!is_clean).then_some(&patience))
            })?;
            let [has_request, has_exits] = sources.map(|source| !source.revents().is_empty());
            if has_request {
                self.answer()?;
            }
            if has_exits {
                let _ = self.exits.read(&mut [0; 1024])?;
                while let Some(death) = reap() {
                    if self.started.remove(&death.pid) {
                        self.send(&FromParent::Exited(death))?;
                    }
                }
            }
            is_clean = self.orphans.kill(&self.started);
            while is_clean && self.unanswered_sweeps > 0 {
                self.unanswered_sweeps -= 1;
                self.send(&FromParent::Swept)?;
            }
        }
    }

    fn send(&mut self, message: &FromParent) -> io::Result<()> {
        self.worker.write_all(&protocol::line(message))
    }

    fn answer(&mut self) -> io::Result<()> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
        if rustix::net::recvmsg(&self.worker, &mut [IoSliceMut::new(&mut length)], &mut attached, flags)?
            .bytes
            < 4
        {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let descriptors = match attached.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
            _ => Vec::new(),
        };
        let mut body = vec![0; u32::from_le_bytes(length) as usize];
        self.worker.read_exact(&mut body)?;
        match serde_json::from_slice(&body)? {
            ToKeeper::Sweep => self.unanswered_sweeps += 1,
            ToKeeper::Start(invocation) => match spawn(invocation, descriptors) {
                Ok(pid) => {
                    self.started.insert(pid);
                    self.send(&FromParent::Started(pid))?;
                }
                Err(error) => self.send(&FromParent::Refused(error.to_string()))?,
            },
        }
        Ok(())
    }
}

fn signal_set(signals: &[i32]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), *signal);
        }
        set.assume_init()
    }
}

fn spawn(invocation: Invocation, descriptors: Vec<OwnedFd>) -> io::Result<i32> {
    let [channel, stdout, stderr] =
        descriptors.try_into().map_err(|_| io::Error::other("the worker has too many open files"))?;
    // Holds the number if it is free, so that the pipe through which `spawn` learns of errors cannot get it.
    let _placeholder = rustix::io::fcntl_dupfd_cloexec(&channel, DESCRIPTOR)?;
    let channel = rustix::io::fcntl_dupfd_cloexec(channel, DESCRIPTOR + 1)?;

    let mut command = Command::new(invocation.program);
    command.args(invocation.arguments).env_clear().envs(invocation.variables);
    command.stdout(stdout).stderr(stderr).process_group(0);
    if let Some(folder) = invocation.folder {
        command.current_dir(folder);
    }
    let prepare = move || {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        set_child_subreaper(invocation.is_trial.then(getpid))?;
        // If the kernel must kill for memory, it is to take a trial and not the worker.
        let _ = fs::write("/proc/self/oom_score_adj", "500");
        if let Some(cgroup) = &invocation.cgroup {
            fs::write(cgroup.join("cgroup.procs"), "0")?;
        }
        // SAFETY: plain calls, on a descriptor that is open.
        unsafe {
            // A shell ignores these in a background job, and that would be inherited.
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            libc::signal(libc::SIGQUIT, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_SETMASK, &signal_set(&[]), ptr::null_mut());
            libc::dup2(channel.as_raw_fd(), DESCRIPTOR);
        }
        Ok(())
    };
    // SAFETY: the keeper has one thread, so its child may do anything before it executes.
    unsafe { command.pre_exec(prepare) };
    Ok(command.spawn()?.id() as i32)
}

fn reap() -> Option<Death> {
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`, and both pointers are to locals.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage), usage)
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let cpu_s = seconds(usage.ru_utime) + seconds(usage.ru_stime);
    (pid > 0).then(|| Death { pid, status, max_rss: Bytes(usage.ru_maxrss as u64 * 1024), cpu_s })
}

/// When each child that should not be there was first seen.
#[derive(Default)]
struct Orphans(HashMap<i32, Instant>);

impl Orphans {
    /// Kills all children but the `wanted`, and says whether none is left to wait for. The children of those
    /// that die are the next call's.
    fn kill(&mut self, wanted: &HashSet<i32>) -> bool {
        let found =
            procfs::children(std::process::id() as i32).into_iter().filter(|pid| !wanted.contains(pid));
        self.0 = found.map(|pid| (pid, self.0.get(&pid).copied().unwrap_or_else(Instant::now))).collect();
        for (&pid, since) in &self.0 {
            let command = || procfs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            if since.elapsed() > TRACKER_GRACE || !command().contains(".resource_tracker import main") {
                signal(pid, Signal::KILL);
            }
        }
        self.0.values().all(|since| since.elapsed() > GIVE_UP_AFTER)
    }
}

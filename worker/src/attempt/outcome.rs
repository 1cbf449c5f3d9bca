//! Owns reading a process's end: what it is called, and whose fault it was.

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use tunefork_core::attempt::Outcome;
use tunefork_core::reason::Failure;

use crate::environment::PYTHON_HINT;
use crate::process::parent::StartError;
use crate::protocol::Death;

/// How CUDA and the libraries on it say that a device is full, in lower case.
const GPU_FULL: [&str; 8] = [
    "cuda out of memory",
    "cuda error: out of memory",
    "cuda_error_out_of_memory",
    "cudaerrormemoryallocation",
    "cublas_status_alloc_failed",
    "cupy.cuda.memory.outofmemoryerror",
    "resource_exhausted: out of memory",
    "oom when allocating tensor",
];

/// How process pools and shells say that one of their processes was killed.
const CHILD_KILLED: [&str; 4] = ["SIGKILL", "Killed", "terminated abruptly", "exited unexpectedly"];

pub fn cannot_start(error: &dyn std::fmt::Display) -> Outcome {
    Outcome::Lost(format!("its worker could not start it: {error}"))
}

pub fn no_python(program: &OsStr, error: StartError) -> Outcome {
    match error {
        StartError::Refused(why) => {
            Outcome::Unloadable(format!("cannot run {}: {why}\n\n{PYTHON_HINT}", program.display()))
        }
        StartError::ParentGone => cannot_start(&error),
    }
}

pub fn exit_code(death: Death) -> Option<i32> {
    ExitStatus::from_raw(death.status).code()
}

/// Whether it died of that signal, or is a shell whose command did.
pub fn died_of(death: Death, signal: i32) -> bool {
    ExitStatus::from_raw(death.status).signal() == Some(signal) || exit_code(death) == Some(128 + signal)
}

pub fn was_told_to_end(death: Death) -> bool {
    died_of(death, libc::SIGTERM) || died_of(death, libc::SIGKILL)
}

/// Completes "the trial".
pub fn describe(death: Death) -> String {
    match exit_code(death) {
        Some(code) => format!("exited with status {code}"),
        None => {
            format!("was killed by {}", ExitStatus::from_raw(death.status).to_string().replacen(':', "", 1))
        }
    }
}

/// Of a process that ended without saying how.
pub fn of_death(death: Death, last_errors: &str) -> Outcome {
    match (death.status, last_errors) {
        (0, _) => Outcome::Returned,
        (_, "") => Outcome::Failed(format!("the trial {}", describe(death)).into()),
        _ => Outcome::Failed(
            format!("the trial {}. Its standard error ends:\n{last_errors}", describe(death)).into(),
        ),
    }
}

/// Whether the kernel's killing a process of the trial could be what caused this.
pub fn could_be_a_kill(death: Option<Death>, failure: &Failure) -> bool {
    death.is_some_and(|death| died_of(death, libc::SIGKILL))
        || CHILD_KILLED.iter().any(|w| failure.message.contains(w))
}

/// Tells a full GPU from other failures, and adds a hint for a trial that looked for a GPU it was not given.
pub fn with_gpus(mut failure: Failure, was_given_one: bool, worker_has_one: bool) -> Outcome {
    let text = failure.message.to_lowercase();
    if was_given_one && GPU_FULL.iter().any(|words| text.contains(words)) {
        return Outcome::OutOfGpuMemory(failure);
    }
    if !was_given_one
        && worker_has_one
        && (text.contains("no cuda gpus") || text.contains("no cuda-capable device"))
    {
        failure.message += "\n\nhint: a trial sees only the GPUs that it asks for: use tune.with_resources(trainable, {\"gpu\": 1})";
    }
    Outcome::Failed(failure)
}

/// The end of a text, of at most so many bytes, from the start of a line if there is one.
pub fn last_part(text: &str, bytes: usize) -> &str {
    if text.len() <= bytes {
        return text;
    }
    let end = (text.len() - bytes..).find_map(|at| text.get(at..)).unwrap_or_default();
    end.split_once('\n').map(|(_, rest)| rest).filter(|rest| !rest.is_empty()).unwrap_or(end)
}

#[cfg(test)]
mod tests {
    use tunefork_core::resources::Bytes;

    use super::*;

    fn death(status: i32) -> Death {
        Death { pid: 1, status, max_rss: Bytes::ZERO, cpu_s: 0.0 }
    }

    #[test]
    fn an_end_is_named_by_its_signal_or_its_status() {
        assert_eq!(describe(death(libc::SIGSEGV)), "was killed by signal 11 (SIGSEGV)");
        assert_eq!(describe(death(3 << 8)), "exited with status 3");
        assert_eq!(of_death(death(0), "a warning"), Outcome::Returned);
    }

    #[test]
    fn only_a_kill_can_have_been_the_kernels() {
        let failure = |message: &str| Failure::from(message.to_owned());
        assert!(could_be_a_kill(Some(death(libc::SIGKILL)), &failure("")));
        assert!(could_be_a_kill(Some(death(137 << 8)), &failure("")));
        assert!(could_be_a_kill(
            Some(death(0)),
            &failure("DataLoader worker (pid 7) is killed by signal: Killed.")
        ));
        assert!(!could_be_a_kill(Some(death(libc::SIGSEGV)), &failure("ValueError")));
    }

    #[test]
    fn a_full_gpu_is_told_from_other_errors() {
        let judge = |message: &str, was_given_one| with_gpus(message.to_owned().into(), was_given_one, true);
        assert!(matches!(
            judge("torch.OutOfMemoryError: CUDA out of memory. Tried", true),
            Outcome::OutOfGpuMemory(_)
        ));
        assert!(matches!(judge("MemoryError: out of memory", true), Outcome::Failed(_)));
        assert!(
            matches!(judge("No CUDA GPUs are available", false), Outcome::Failed(f) if f.message.contains("hint"))
        );
    }
}

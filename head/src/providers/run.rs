//! Owns running a provider's command: no shell, a deadline, and its own words when it fails.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;
use std::{env, fmt};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;
use tunefork_core::autoscale::StartError;

const MOST_OUTPUT: u64 = 64 << 20;
const LAST_WORDS: u64 = 600;

#[derive(Debug)]
pub struct Failure {
    message: String,
    timed_out: bool,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, timed_out: false }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        error.to_string().into()
    }
}

impl From<Failure> for StartError {
    fn from(Failure { message, timed_out }: Failure) -> Self {
        Self { message, timed_out }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

pub(super) struct Call {
    program: String,
    command: Command,
    input: Vec<u8>,
    timeout: Duration,
}

impl Call {
    pub fn new(words: Vec<String>, folder: &Path, timeout: Duration) -> Self {
        let program = words.first().cloned().unwrap_or_default();
        let mut command = Command::new(&program);
        command.args(words.iter().skip(1)).current_dir(folder).process_group(0);
        Self { program, command, input: Vec::new(), timeout }
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub fn without_variables(mut self, is_unwanted: impl Fn(&str) -> bool) -> Self {
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(&is_unwanted)) {
            self.command.env_remove(name);
        }
        self
    }

    /// Gives the standard output. It goes to a file rather than a pipe, so that a command which leaves a
    /// process in the background has ended when it exits.
    pub async fn output(mut self) -> Result<String, Failure> {
        let program = self.program;
        let (input, mut output, errors) =
            (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
        input.write_all_at(&self.input, 0)?;
        self.command.stdin(input).stdout(output.try_clone()?).stderr(errors.try_clone()?);
        let mut child = self.command.spawn().map_err(|error| format!("cannot run `{program}`: {error}"))?;
        let Ok(status) = tokio::time::timeout(self.timeout, child.wait()).await else {
            if let Some(group) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
                kill_process_group(group, Signal::KILL).ok();
            }
            let message =
                format!("`{program}` gave no answer within {:?} {}", self.timeout, last_words(&errors)?);
            return Err(Failure { message: message.trim_end().to_owned(), timed_out: true });
        };
        let status = status?;
        if !status.success() {
            let words = last_words(if errors.metadata()?.len() > 0 { &errors } else { &output })?;
            return Err(format!("`{program}` ended with {status}: {words}").into());
        }
        if output.metadata()?.len() > MOST_OUTPUT {
            return Err(format!("`{program}` printed more than {} MiB", MOST_OUTPUT >> 20).into());
        }
        let mut bytes = Vec::new();
        output.rewind()?;
        output.take(MOST_OUTPUT).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// The end of a file, on one line.
pub(super) fn last_words(file: &File) -> io::Result<String> {
    let length = file.metadata()?.len();
    let mut bytes = vec![0; length.min(LAST_WORDS) as usize];
    file.read_exact_at(&mut bytes, length.saturating_sub(LAST_WORDS))?;
    let text = String::from_utf8_lossy(&bytes);
    let words: Vec<_> =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
    Ok(format!("{}{}", if length > LAST_WORDS { "…" } else { "" }, words.join(" ")))
}

/// One line for a POSIX shell, in which every word stays one word.
pub(super) fn shell_line(words: &[String]) -> Result<String, Failure> {
    shlex::try_join(words.iter().map(String::as_str)).map_err(|error| error.to_string().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn shell(script: &str, timeout_s: f64) -> Result<String, Failure> {
        let words = ["sh", "-c", script].map(String::from).to_vec();
        Call::new(words, Path::new("/"), Duration::from_secs_f64(timeout_s)).input("fed").output().await
    }

    #[tokio::test]
    async fn keeps_banners_out_of_the_output_and_shows_them_on_failure() {
        assert_eq!(shell("echo Welcome >&2; cat", 60.0).await.unwrap(), "fed");
        let failure = shell("seq 100000 >&2; echo 'over\nquota' >&2; exit 3", 60.0).await.unwrap_err();
        assert!(failure.message.starts_with("`sh` ended with exit status: 3: …"), "{failure}");
        assert!(failure.message.ends_with("100000 over quota") && !failure.timed_out, "{failure}");
    }

    #[tokio::test]
    async fn a_command_that_hangs_times_out() {
        assert!(shell("sleep 600", 0.05).await.unwrap_err().timed_out);
    }

    #[tokio::test]
    async fn quoted_words_reach_a_program_unchanged() {
        let words = ["printf", "%s|", "a b", "$(echo no)", "it's", "`echo no`;\n#"].map(String::from);
        let printed = shell(&shell_line(&words).unwrap(), 60.0).await.unwrap();
        assert_eq!(printed, words[2..].join("|") + "|");
    }
}

//! `tunefork slurm`: a head here, a worker on each node of the Slurm job, and the script, all for one run.
//!
//! The token reaches the nodes through srun's standard input, so they need no shared folder for it. The head
//! and the workers end when that input does, and so with this process, however it ends.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, mem, ptr};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind, signal};
use tokio::time::{sleep, timeout};
use tunefork::Session;

use crate::remark;

/// How long the script is held back for nodes that are slow to join.
const JOIN_TIMEOUT: Duration = Duration::from_secs(180);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(30);

/// Runs on each node, with the worker's command as its arguments.
const NODE_SCRIPT: &str = r#"
folder=$(mktemp -d "${TMPDIR:-/tmp}/tunefork-worker.XXXXXX") || exit
trap 'rm -rf "$folder"' EXIT
trap : TERM
IFS= read -r token && printf '%s\n' "$token" >"$folder/token" &&
"$@" --name "$SLURMD_NODENAME" --state "$folder/state" --token-file "$folder/token"
"#;

/// The job's own division into tasks. srun would apply it to the one task that is to have the whole node.
const TASK_VARIABLES: [&str; 10] = [
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_GPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_NTASKS",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NPROCS",
    "SLURM_CPU_BIND",
    "SLURM_GPU_BIND",
];

#[derive(clap::Args)]
pub struct Slurm {
    /// Where the head listens. By default a free port: on loopback if the job has only this node, else on
    /// every interface.
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The script and its arguments.
    #[arg(value_name = "SCRIPT", required = true, trailing_var_arg = true)]
    script: Vec<OsString>,
}

impl Slurm {
    pub fn run(self) -> tunefork::Result<ExitCode> {
        self.run_in_job().map_err(|error| tunefork::Error::Failed(format!("{error:#}")))
    }

    fn run_in_job(self) -> anyhow::Result<ExitCode> {
        let nodes = env::var("SLURM_JOB_NUM_NODES").ok().and_then(|count| count.parse().ok());
        let nodes = nodes.context(
            "this is not a Slurm job\n\nhint: run `tunefork slurm` in an sbatch script, or under salloc",
        )?;
        let state = tempfile::Builder::new()
            .prefix("tunefork-head.")
            .tempdir()
            .context("cannot create a state folder")?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(self.run_on(nodes, state.path()))
    }

    async fn run_on(self, nodes: usize, state: &Path) -> anyhow::Result<ExitCode> {
        let mut signals = Signals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        };
        let is_alone = nodes == 1 && env::var_os("SLURMD_NODENAME").is_some();
        let listen = self.listen.as_deref().unwrap_or(if is_alone { "127.0.0.1:0" } else { "0.0.0.0:0" });
        let mut head = start_head(listen, state).context("cannot run tunefork-head")?;
        let printed = head.stdout.take().context("the head has no output")?;
        let address = BufReader::new(printed).lines().next_line().await?.context("the head did not start")?;
        let access = Access { address, token_file: state.join("token") };

        let mut srun = start_workers(nodes, &access.address).context("cannot run srun")?;
        // Held apart, because waiting for a child closes its input.
        let mut lifeline = srun.stdin.take().context("srun has no input")?;
        // If srun has failed already, waiting for the workers says so.
        lifeline.write_all(&fs::read(&access.token_file)?).await.ok();
        let outcome = async {
            tokio::select! {
                joined = wait_for_workers(nodes, &access, &mut srun) => joined?,
                signal = signals.next() => return Ok(killed_by(signal.as_raw())),
            }
            run_script(&self.script, &access, &mut srun, &mut signals).await
        };
        let outcome = outcome.await;

        drop(lifeline);
        for mut daemon in [srun, head] {
            if timeout(LEAVE_TIMEOUT, daemon.wait()).await.is_err() {
                daemon.kill().await.ok();
            }
        }
        outcome
    }
}

#[derive(Clone)]
struct Access {
    address: String,
    token_file: PathBuf,
}

struct Signals {
    terminate: unix::Signal,
    interrupt: unix::Signal,
}

impl Signals {
    async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.terminate.recv() => Signal::TERM,
            _ = self.interrupt.recv() => Signal::INT,
        }
    }
}

async fn run_script(
    words: &[OsString],
    access: &Access,
    srun: &mut Child,
    signals: &mut Signals,
) -> anyhow::Result<ExitCode> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("run").args(words);
    command.env("TUNEFORK_ADDRESS", &access.address).env("TUNEFORK_TOKEN_FILE", &access.token_file);
    let mut script = command.spawn().context("cannot run the script")?;
    let mut is_ending = false;
    loop {
        let signal = tokio::select! {
            status = script.wait() => {
                let status = status?;
                let code = ExitCode::from(status.code().unwrap_or(1) as u8);
                return Ok(status.signal().map_or(code, killed_by));
            }
            _ = srun.wait(), if !is_ending => {
                remark("tunefork: the job's workers have all ended, so the script is asked to save and exit");
                Signal::TERM
            }
            signal = signals.next() => signal,
        };
        is_ending |= signal == Signal::TERM;
        // A terminal has sent its Ctrl-C to the script already, and a second one would mean more.
        let has_arrived = signal == Signal::INT && io::stdin().is_terminal();
        if let Some(pid) = script.id().and_then(|id| Pid::from_raw(id as i32)).filter(|_| !has_arrived) {
            kill_process(pid, signal).ok();
        }
    }
}

fn killed_by(signal: i32) -> ExitCode {
    ExitCode::from(128 + signal as u8)
}

fn start_workers(nodes: usize, address: &str) -> io::Result<Child> {
    let mut srun = Command::new("srun");
    srun.args([format!("--nodes={nodes}"), format!("--ntasks={nodes}")]);
    srun.args(["--ntasks-per-node=1", "--whole", "--overlap", "--mpi=none", "--export=ALL"]);
    // The loss of one node must leave the others be.
    srun.args(["--no-kill", "--kill-on-bad-exit=0", "--wait=0"]);
    srun.args(["--input=all", "--job-name=tunefork-worker", "sh", "-c", NODE_SCRIPT, "sh"]);
    srun.arg(env::current_exe()?.with_file_name("tunefork-worker"));
    srun.args(["--head", address, "--end-with-stdin"]).env("TUNEFORK_LOG", log_level("warn"));
    for name in TASK_VARIABLES {
        srun.env_remove(name);
    }
    srun.stdin(Stdio::piped()).process_group(0).spawn()
}

async fn wait_for_workers(nodes: usize, access: &Access, srun: &mut Child) -> anyhow::Result<()> {
    let (started, address) = (Instant::now(), &access.address);
    loop {
        let access = access.clone();
        let ask = move || Session::connect(Some(&access.address), Some(&access.token_file))?.status();
        let joined = tokio::task::spawn_blocking(ask).await??.workers.len();
        let is_late = started.elapsed() > JOIN_TIMEOUT;
        if joined >= nodes || (is_late && joined > 0) {
            remark(format!("tunefork: {joined} of {nodes} nodes have joined the head at {address}"));
            return Ok(());
        }
        if is_late || srun.try_wait()?.is_some() {
            bail!(
                "the workers did not join the head at {address}\n\nhint: see their output above; if the \
                 nodes reach this one under another name, give it with --listen NAME:0"
            );
        }
        sleep(Duration::from_millis(200)).await;
    }
}

fn log_level(default: &str) -> OsString {
    env::var_os("TUNEFORK_LOG").unwrap_or_else(|| default.into())
}

/// When a job ends, Slurm sends SIGTERM to all its processes. The head is kept deaf to it, since the script
/// needs a head to save.
fn start_head(listen: &str, state: &Path) -> io::Result<Child> {
    let mut head = Command::new(env::current_exe()?.with_file_name("tunefork-head"));
    head.arg("--state").arg(state).args(["--listen", listen, "--end-with-stdin"]);
    head.env("TUNEFORK_LOG", log_level("error"));
    // SAFETY: the closure makes only async-signal-safe calls, on a set that it owns and initialises.
    unsafe {
        head.pre_exec(|| {
            let mut blocked = mem::zeroed();
            libc::sigemptyset(&mut blocked);
            libc::sigaddset(&mut blocked, libc::SIGTERM);
            libc::sigprocmask(libc::SIG_BLOCK, &blocked, ptr::null_mut());
            Ok(())
        });
    }
    head.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn()
}

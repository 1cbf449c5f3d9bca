//! The subcommands that drive an experiment from the terminal.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{io, thread};

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};
use tunefork::{
    Ending, Error, Errored, Event, EventKind, Experiment, Folder, LocalOptions, Result, Run, RunOptions,
    Session,
};

use crate::launch::Passed;
use crate::{Head, remark, say};

/// How often signals are looked for.
const POLL: Duration = Duration::from_millis(100);

/// The least time between two lines of progress, and the time after which a standstill is explained.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Submit {
    /// The TOML file
    file: PathBuf,
    /// The experiment folder [default: <storage_path>/<name>, with ~/ray_results as the storage path]
    #[arg(long)]
    folder: Option<PathBuf>,
    /// Continue the experiment in the folder
    #[arg(long)]
    restore: bool,
    /// With --restore, run the trials that failed again
    #[arg(long, requires = "restore")]
    retry_errored: bool,
    /// Leave it running on the head and return; `tunefork attach` fetches the results
    #[arg(long)]
    detach: bool,
    /// Print only notices and the summary
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    passed: Passed,
    #[command(flatten)]
    head: Head,
}

#[derive(Args)]
pub struct Attach {
    /// The folder that `tunefork submit --detach` named
    folder: PathBuf,
    /// End the experiment now, so that `tunefork submit --restore` can continue it
    #[arg(long)]
    interrupt: bool,
    /// Print only notices and the summary
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    head: Head,
}

fn options(quiet: bool) -> RunOptions {
    let mut options = RunOptions::default();
    options.events =
        if quiet { Vec::new() } else { vec![EventKind::Output, EventKind::Failed, EventKind::Progress] };
    options
}

impl Submit {
    pub fn run(self) -> Result<ExitCode> {
        let mut options = options(self.quiet);
        options.errored = if self.retry_errored { Errored::Resume } else { Errored::Keep };
        let mut experiment = Experiment::from_file(&self.file)?.options(options);
        for (name, value) in self.passed.variables()? {
            experiment = experiment.env(name, &value);
        }
        if let Some(folder) = self.folder {
            experiment = experiment.folder(folder);
        }
        if self.detach {
            experiment = experiment.detached();
        }
        let session = match self.head.address() {
            Some(_) => self.head.connect()?,
            None => Session::local(&LocalOptions::default())?,
        };
        let run = if self.restore { session.resume(&experiment)? } else { session.submit(&experiment)? };
        if !self.detach {
            return follow(&session, &run, self.quiet, false);
        }
        run.poll(POLL)?
            .into_iter()
            .flatten()
            .filter(|event| matches!(event, Event::Notice { .. }))
            .for_each(show);
        remark(format!("Experiment {:.8} runs on. `tunefork attach` fetches its results into", run.id()));
        say(run.folder().display());
        Ok(ExitCode::SUCCESS)
    }
}

impl Attach {
    pub fn run(self) -> Result<ExitCode> {
        let session = self.head.connect()?;
        let run = session.attach(&self.folder, options(self.quiet))?;
        if self.interrupt {
            run.interrupt("it was interrupted by `tunefork attach --interrupt`");
        }
        follow(&session, &run, self.quiet, true)
    }
}

/// From now on, Ctrl-C and SIGTERM arrive here, with their names and numbers.
fn signals() -> io::Result<Receiver<(&'static str, u8)>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut interrupt, mut terminate) = {
        let _inside = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    let (sender, signals) = mpsc::channel();
    let mut next = async move || {
        tokio::select! {
            _ = interrupt.recv() => ("Ctrl-C", 2),
            _ = terminate.recv() => ("SIGTERM", 15),
        }
    };
    thread::spawn(move || while sender.send(runtime.block_on(next())).is_ok() {});
    Ok(signals)
}

fn show(event: Event) {
    match event {
        Event::Output { name, text, .. } => text.lines().for_each(|line| remark(format!("({name}) {line}"))),
        Event::Notice { text } => remark(format!("notice: {text}")),
        Event::Failed { name, message, retried, .. } => {
            let then = if retried { ", and is tried again" } else { "" };
            remark(format!("{name} failed{then}: {}", message.trim_end()));
        }
        _ => {}
    }
}

/// Why none of the experiment's trials runs, if none does.
fn standstill(session: &Session, run: &Run) -> Option<String> {
    let experiments = session.status().ok()?.experiments;
    let view = experiments.iter().find(|view| view.run.experiment == run.id() && view.running == 0)?;
    view.waits.first().map(|(trial, why)| format!("{trial} waits: {why}"))
}

/// Shows a run to its end. A signal interrupts it, or if it is `detached` only leaves it.
fn follow(session: &Session, run: &Run, quiet: bool, detached: bool) -> Result<ExitCode> {
    let signals = signals().map_err(|cause| Error::Failed(format!("cannot listen for signals: {cause}")))?;
    let (mut signalled, mut progress, mut wait) = (None, None, None);
    let mut last_look = Instant::now();
    loop {
        let events = match run.poll(POLL) {
            Ok(Some(events)) => events,
            Ok(None) => break,
            // A batch system signals every process at once, so a private head may go before its driver.
            Err(error) => {
                signalled = signalled.or_else(|| Some(signals.recv_timeout(POLL).ok()?.1));
                if signalled.is_none() {
                    return Err(error);
                }
                remark(format!("notice: {error}"));
                break;
            }
        };
        for event in events {
            match event {
                Event::Progress { progress: now } => progress = Some(now),
                other => show(other),
            }
        }
        if !quiet && signalled.is_none() && last_look.elapsed() > PROGRESS_EVERY {
            last_look = Instant::now();
            progress.take().into_iter().for_each(|progress| remark(format!("Trials: {progress}")));
            let earlier = std::mem::replace(&mut wait, standstill(session, run));
            wait.iter().filter(|why| Some(*why) != earlier.as_ref()).for_each(remark);
        }
        if let Ok((name, number)) = signals.try_recv() {
            if detached || signalled.is_some() {
                run.close();
            } else {
                run.interrupt(&format!("it was interrupted by {name}"));
            }
            signalled = Some(number);
        }
    }
    let folder = Folder::open(run.journal())?;
    let overview = folder.overview();
    say(folder.summary());
    if overview.restorable && (overview.ending.is_some() || !detached) {
        remark("hint: `tunefork submit --restore` with the same file continues it");
    }
    let sound =
        matches!(overview.ending, Some(Ending::Completed | Ending::TimeBudget { .. } | Ending::Stopped(_)));
    Ok(ExitCode::from(match signalled {
        Some(number) => 128 + number,
        None => u8::from(!sound || overview.progress.errored > 0),
    }))
}

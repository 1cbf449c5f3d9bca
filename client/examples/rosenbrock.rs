//! Minimises the Rosenbrock function. This one program is both the driver and, given `trial`, the trial.
//!
//! Run it with `cargo run -p tunefork --example rosenbrock`, with Tunefork's executables on PATH.

use std::error::Error;
use std::fs::File;
use std::io::Write;
use std::{env, process};

use tunefork::{Event, Experiment, Search, Session, space};

fn main() -> Result<(), Box<dyn Error>> {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [role, x, y] if role == "trial" => trial(x.parse()?, y.parse()?),
        _ => search(),
    }
}

fn trial(x: f64, y: f64) -> Result<(), Box<dyn Error>> {
    let loss = (1.0 - x).powi(2) + 100.0 * (y - x * x).powi(2);
    let descriptor: u32 = env::var("TUNEFORK_REPORT_FD")?.parse()?;
    let mut reports = File::options().append(true).open(format!("/dev/fd/{descriptor}"))?;
    Ok(writeln!(reports, r#"{{"loss": {loss}}}"#)?)
}

fn search() -> Result<(), Box<dyn Error>> {
    let program = env::current_exe()?.to_string_lossy().into_owned();
    let experiment = Experiment::new("rosenbrock", [&program, "trial", "{x}", "{y}"])
        .param("x", space::uniform(-2.0, 2.0))
        .param("y", space::uniform(-1.0, 3.0))
        .minimize("loss")
        .search(Search::Tpe)
        .samples(100)
        .folder(env::temp_dir().join(format!("rosenbrock-{}", process::id())));

    let run = Session::from_env()?.submit(&experiment)?;
    let mut lowest = f64::INFINITY;
    for event in run.events() {
        if let Event::Result { trial, row } = event?
            && let Some(loss) = row.number("loss").filter(|loss| *loss < lowest)
        {
            println!("trial {trial} brings the loss down to {loss:.4}");
            lowest = loss;
        }
    }
    println!("{}", run.wait()?.summary());
    Ok(())
}

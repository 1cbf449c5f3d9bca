//! What can go wrong on the client's side, each with its cause and the next step.

use std::io;
use std::path::{Path, PathBuf};

use tunefork_core::reason::Invalid;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Input that is turned down.
    #[error("{0}")]
    Invalid(String),
    /// The head cannot be reached.
    #[error("{0}")]
    Unreachable(String),
    #[error(
        "{} holds no Tunefork experiment\n\nhint: give the folder that has the file tunefork.journal in it",
        .0.display()
    )]
    NoExperiment(PathBuf),
    #[error("cannot {action} {}: {cause}{}", path.display(), hint(cause))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    /// Objects cannot be read or written.
    #[error(transparent)]
    Store(io::Error),
    /// The run or the session cannot go on.
    #[error("{0}")]
    Failed(String),
}

fn hint(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            "\n\nhint: the disk is full; make room or keep fewer checkpoints, then restore the experiment"
        }
        _ => "",
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::Invalid(invalid.0)
    }
}

/// Names the file that an IO error is about.
pub(crate) trait At<T> {
    /// `action` completes "cannot ... PATH".
    fn at(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: cause.into() })
    }
}

//! A head's token and certificate, as kept in its state folder.

use std::error::Error;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Token, tls};

#[derive(Clone)]
pub struct Identity {
    token: Token,
    pub(super) acceptor: TlsAcceptor,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {cause}\n\nhint: {hint}", path.display())]
pub struct IdentityError {
    path: PathBuf,
    cause: String,
    hint: &'static str,
}

const WRITABLE: &str = "give --state a folder that you can write to, on a disk with room";
const PEM: &str =
    "--cert and --key take PEM files: a certificate chain, and its private key with no password";
const DAMAGED: &str = "delete it, and the head makes a new one; then copy the token to workers and clients";

fn about<E: Error>(path: &Path, hint: &'static str) -> impl Fn(E) -> IdentityError {
    move |cause| {
        let cause = cause.to_string().lines().next().unwrap_or_default().to_owned();
        IdentityError { path: path.to_owned(), cause, hint }
    }
}

impl Identity {
    /// Reads `state/token`, and makes it on the first start. `own` names the user's certificate chain and
    /// key; without it the head signs a certificate itself. A new key keeps the secret and changes the pin.
    pub fn open(state: &Path, own: Option<(&Path, &Path)>) -> Result<Self, IdentityError> {
        DirBuilder::new().recursive(true).mode(0o700).create(state).map_err(about(state, WRITABLE))?;
        let self_signed = state.join("identity.pem");
        if own.is_none() && !self_signed.exists() {
            let made = rcgen::generate_simple_self_signed(["tunefork".to_owned()])
                .map_err(about(&self_signed, WRITABLE))?;
            write_private(&self_signed, &(made.cert.pem() + &made.signing_key.serialize_pem()))
                .map_err(about(&self_signed, WRITABLE))?;
        }

        let hint = if own.is_some() { PEM } else { DAMAGED };
        let (chain_file, key_file) = own.unwrap_or((&self_signed, &self_signed));
        let leaf = CertificateDer::from_pem_file(chain_file).map_err(about(chain_file, hint))?;
        let pin = tls::pin(&leaf).map_err(about(chain_file, hint))?;
        let chain = CertificateDer::pem_file_iter(chain_file)
            .and_then(Iterator::collect)
            .map_err(about(chain_file, hint))?;
        let key = PrivateKeyDer::from_pem_file(key_file).map_err(about(key_file, hint))?;
        let acceptor = tls::acceptor(chain, key).map_err(about(key_file, hint))?;

        let token_file = state.join("token");
        let stored = token_file.exists().then(|| Token::read(&token_file));
        let stored = stored.transpose().map_err(about(&token_file, DAMAGED))?;
        let token = Token { secret: stored.as_ref().map_or_else(rand::random, |token| token.secret), pin };
        if stored.as_ref() != Some(&token) {
            write_private(&token_file, &token.reveal()).map_err(about(&token_file, WRITABLE))?;
            if stored.is_some() {
                tracing::warn!(
                    "the head has a new key: copy {} to workers and clients",
                    token_file.display()
                );
            }
        }
        Ok(Self { token, acceptor })
    }

    pub fn token(&self) -> &Token {
        &self.token
    }
}

/// The file appears whole or not at all, and is never open to others.
fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)
}

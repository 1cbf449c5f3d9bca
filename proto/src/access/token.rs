//! The token file: a secret, and the pin of the head's public key.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use hex::FromHex;

/// Starts every token, and names the version of its format.
const PREFIX: &str = "tunefork1-";

#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    pub(super) secret: [u8; 32],
    pub(super) pin: blake3::Hash,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot read a token from {}: {cause}\n\n\
     hint: copy the file `token` from the head's state folder, and name it in TUNEFORK_TOKEN_FILE",
    path.display()
)]
pub struct TokenError {
    path: PathBuf,
    cause: io::Error,
}

impl Token {
    pub fn read(path: impl AsRef<Path>) -> Result<Self, TokenError> {
        let path = path.as_ref();
        let malformed =
            || io::Error::other(format!("it should be one line of `{PREFIX}` and two long numbers"));
        fs::read_to_string(path)
            .and_then(|text| Self::parse(&text).ok_or_else(malformed))
            .map_err(|cause| TokenError { path: path.to_owned(), cause })
    }

    fn parse(text: &str) -> Option<Self> {
        let (secret, pin) =
            text.trim_start_matches('\u{feff}').trim().strip_prefix(PREFIX)?.split_once('-')?;
        Some(Self { secret: FromHex::from_hex(secret).ok()?, pin: pin.parse().ok()? })
    }

    /// The contents of a token file.
    pub(super) fn reveal(&self) -> String {
        format!("{PREFIX}{}-{}\n", hex::encode(self.secret), self.pin)
    }

    /// The `authorization` header of every call.
    pub(super) fn bearer(&self) -> String {
        format!("Bearer {}", hex::encode(self.secret))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_a_windows_editor_but_not_a_cut() {
        let token = Token { secret: [7; 32], pin: blake3::hash(b"key") };
        let text = token.reveal();
        assert_eq!(Token::parse(&format!("\u{feff}{}\r\n\r\n", text.trim())), Some(token));
        assert_eq!(Token::parse(&text[..100]), None);
    }
}

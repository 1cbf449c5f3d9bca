//! Where a head listens, as people write it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// `host` is a name or an IP address, without brackets.
    Tcp {
        host: String,
        port: u16,
    },
    Unix(PathBuf),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{text:?} is not the address of a head: {why}\n\n\
     hint: write HOST:PORT, such as 10.0.0.5:7437 or [::1]:7437, or unix:PATH"
)]
pub struct BadAddress {
    text: String,
    why: &'static str,
}

impl FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let bad = |why| BadAddress { text: text.to_owned(), why };
        let text = text.trim();
        if let Some(path) = text.strip_prefix("unix:") {
            let path = path.strip_prefix("//").unwrap_or(path);
            return if path.is_empty() { Err(bad("it has no path")) } else { Ok(Self::Unix(path.into())) };
        }
        let rest = match text.split_once("://") {
            None => text,
            Some((scheme, rest)) if ["ray", "tunefork"].iter().any(|s| scheme.eq_ignore_ascii_case(s)) => {
                rest
            }
            Some(_) => return Err(bad("only tunefork:// or ray:// may come before the host")),
        };
        let (host, port) =
            rest.trim_end_matches('/').rsplit_once(':').ok_or_else(|| bad("it has no port"))?;
        let port = port.parse().map_err(|_| bad("its port is not a number from 0 to 65535"))?;
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inner) if inner.contains(':') => inner,
            _ if host.contains(':') => return Err(bad("an IPv6 address needs brackets")),
            _ => host,
        };
        if host.is_empty() || !host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:%".contains(c)) {
            return Err(bad("its host is neither a name nor an IP address"));
        }
        Ok(Self::Tcp { host: host.to_owned(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn spellings_of_one_address_agree() {
        for text in ["node-1:7437", " node-1:7437\r\n", "ray://node-1:7437", "Tunefork://node-1:7437/"] {
            assert_eq!(text.parse::<Address>().unwrap(), Address::Tcp { host: "node-1".into(), port: 7437 });
        }
        assert_eq!("unix:///run/a".parse::<Address>().unwrap(), Address::Unix("/run/a".into()));
        assert_eq!("[::1]:80".parse::<Address>().unwrap().to_string(), "[::1]:80");
    }

    #[test]
    fn a_bad_address_names_its_fault() {
        for (text, why) in [
            ("node", "no port"),
            ("node:99999", "0 to 65535"),
            (":80", "host"),
            ("::1:80", "brackets"),
            ("http://node:80", "only tunefork://"),
            ("unix:", "no path"),
        ] {
            let message = text.parse::<Address>().unwrap_err().to_string();
            assert!(message.contains(why), "{message}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_parses_reads_back_the_same(text in r"(ray://|\[)?[a-c:.é ]{0,6}\]?:?[0-9]{0,5}/?") {
            if let Ok(address) = text.parse::<Address>() {
                prop_assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
            }
        }
    }
}

//! How to reach a head, and how a head lets callers in.
//!
//! One file, the token, holds a secret and the hash of the head's public key. The caller checks the key
//! before it shows the secret, and the head checks the secret before anything else.

mod address;
mod client;
mod identity;
mod server;
mod tls;
mod token;
mod unix;

use std::time::Duration;

pub use address::{Address, BadAddress};
pub use client::{
    Authorized, ConnectError, Connection, ExperimentsClient, ObjectsClient, WorkersClient, connect,
    is_transient,
};
pub use identity::{Identity, IdentityError};
pub use server::{ListenError, Listener};
pub use token::{Token, TokenError};

/// Unread bytes that one call may have in flight: enough to fill 10 Gbit/s at a round trip of 6 ms.
const STREAM_WINDOW: u32 = 8 << 20;
const CONNECTION_WINDOW: u32 = 4 * STREAM_WINDOW;
const FRAME_BYTES: u32 = 256 << 10;

/// Each end pings a quiet connection this often, and drops it when the answer takes [`PING_TIMEOUT`].
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

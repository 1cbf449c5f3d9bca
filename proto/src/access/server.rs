//! The head's side: accepts connections, and passes on only the calls that show the token.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::{InterceptorLayer, Routes};
use tonic::transport::Server;
use tonic::transport::server::Connected;
use tonic::{Request, Status};
use tower::ServiceBuilder;
use tower::limit::GlobalConcurrencyLimitLayer;

use super::{
    Address, CONNECTION_WINDOW, FRAME_BYTES, Identity, PING_INTERVAL, PING_TIMEOUT, STREAM_WINDOW, unix,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Later connections wait in the kernel's backlog.
const MAX_HANDSHAKES: usize = 512;
const MAX_CALLS_PER_CONNECTION: u32 = 1024;
/// Calls that have not begun to answer, over all connections. Later ones wait.
const MAX_UNANSWERED_CALLS: usize = 4096;

pub struct Listener {
    socket: Socket,
    address: Address,
    identity: Identity,
}

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot listen on {address}: {cause}\n\n\
     hint: give --listen an address of this machine that nothing else uses; port 0 takes any free port"
)]
pub struct ListenError {
    address: Address,
    cause: io::Error,
}

impl Listener {
    pub async fn bind(address: &Address, identity: &Identity) -> Result<Self, ListenError> {
        let (socket, reachable) =
            bind(address).await.map_err(|cause| ListenError { address: address.clone(), cause })?;
        Ok(Self { socket, address: reachable, identity: identity.clone() })
    }

    /// What callers connect to: it has the port that was given out, and the host's name for `0.0.0.0`.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Accepts connections until the future is dropped.
    pub async fn serve(self, routes: Routes) -> Result<(), tonic::transport::Error> {
        // Comparing hashes takes the same time however much of a guess is right.
        let expected = blake3::hash(self.identity.token().bearer().as_bytes());
        match self.socket {
            Socket::Tcp(listener) => {
                let acceptor = self.identity.acceptor;
                serve(routes, expected, |accepted| accept_tls(listener, acceptor, accepted)).await
            }
            Socket::Unix(listener) => {
                serve(routes, expected, |accepted| accept_unix(listener, accepted)).await
            }
        }
    }
}

async fn bind(address: &Address) -> io::Result<(Socket, Address)> {
    match address {
        Address::Unix(path) => {
            Ok((Socket::Unix(unix::bind(path).await?), Address::Unix(std::path::absolute(path)?)))
        }
        Address::Tcp { host, port } => {
            let listener = TcpListener::bind((host.as_str(), *port)).await?;
            let local = listener.local_addr()?;
            let host = if local.ip().is_unspecified() {
                rustix::system::uname().nodename().to_string_lossy().into_owned()
            } else {
                host.clone()
            };
            Ok((Socket::Tcp(listener), Address::Tcp { host, port: local.port() }))
        }
    }
}

async fn serve<Io, Accepting>(
    routes: Routes,
    expected: blake3::Hash,
    accept: impl FnOnce(mpsc::Sender<Io>) -> Accepting,
) -> Result<(), tonic::transport::Error>
where
    Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
    Accepting: Future<Output = ()>,
{
    let check_token = move |mut request: Request<()>| match request.metadata_mut().remove("authorization") {
        Some(shown) if blake3::hash(shown.as_bytes()) == expected => Ok(request),
        _ => Err(Status::unauthenticated("the head refused the token")),
    };
    let layers = ServiceBuilder::new()
        .layer(InterceptorLayer::new(check_token))
        .layer(GlobalConcurrencyLimitLayer::new(MAX_UNANSWERED_CALLS));
    let (accepted, incoming) = mpsc::channel(16);
    let server = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_BYTES)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .layer(layers)
        .add_routes(routes)
        .serve_with_incoming(ReceiverStream::new(incoming).map(Ok::<_, io::Error>));
    tokio::select! {
        ended = server => ended,
        () = accept(accepted) => Ok(()),
    }
}

async fn accept_unix(listener: UnixListener, accepted: mpsc::Sender<UnixStream>) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(accepted.send(socket).await),
            Err(error) => back_off(error).await,
        }
    }
}

/// Each handshake is a task of its own, so that a silent caller holds up nobody else.
async fn accept_tls(
    listener: TcpListener,
    acceptor: TlsAcceptor,
    accepted: mpsc::Sender<TlsStream<TcpStream>>,
) {
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    while let Ok(permit) = handshakes.clone().acquire_owned().await {
        let (socket, peer) = match listener.accept().await {
            Ok(connection) => connection,
            Err(error) => {
                back_off(error).await;
                continue;
            }
        };
        let (acceptor, accepted) = (acceptor.clone(), accepted.clone());
        tokio::spawn(async move {
            let handshake = async {
                socket.set_nodelay(true)?;
                timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await?
            };
            match handshake.await {
                Ok(socket) => drop(accepted.send(socket).await),
                Err(error) => tracing::debug!(%peer, %error, "a TLS handshake failed"),
            }
            drop(permit);
        });
    }
}

/// Running out of descriptors passes, and must not end the head.
async fn back_off(error: io::Error) {
    tracing::warn!(%error, "cannot accept a connection");
    sleep(Duration::from_millis(250)).await;
}

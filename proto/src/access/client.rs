//! The caller's side of a connection to a head.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io, iter};

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::{TlsConnector, rustls};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};

use super::{
    Address, CONNECTION_WINDOW, FRAME_BYTES, PING_INTERVAL, PING_TIMEOUT, STREAM_WINDOW, Token, tls, unix,
};
use crate::{MAX_MESSAGE_BYTES, v1};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A channel that shows the token with every call.
pub type Authorized = InterceptedService<Channel, Bearer>;
pub type ExperimentsClient = v1::experiments_client::ExperimentsClient<Authorized>;
pub type WorkersClient = v1::workers_client::WorkersClient<Authorized>;
pub type ObjectsClient = v1::objects_client::ObjectsClient<Authorized>;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error(
        "cannot reach the head at {address}: {cause}\n\n\
         hint: check that it is running, and that this is the `address` in its state folder"
    )]
    Unreachable { address: Address, cause: String },
    #[error(
        "the head at {address} is not the one that this token is for: its certificate has another key\n\n\
         hint: check the address, or copy the file `token` from that head's state folder"
    )]
    WrongHead { address: Address },
    #[error(
        "the head at {address} refused the token\n\n\
         hint: copy the file `token` from that head's state folder"
    )]
    Refused { address: Address },
}

impl ConnectError {
    /// Whether trying again later can help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. })
    }
}

/// Whether a call failed for want of a connection, and not because the head turned it down.
pub fn is_transient(status: &Status) -> bool {
    // Only a status made from a transport error has a source.
    status.source().is_some()
        || matches!(
            status.code(),
            Code::Unavailable | Code::Cancelled | Code::DeadlineExceeded | Code::Unknown
        )
}

/// One HTTP/2 connection, shared by its clones. Once it has broken, the next call opens another.
#[derive(Clone)]
pub struct Connection {
    address: Address,
    channel: Authorized,
}

/// Opens a connection and checks that the head takes the token, or fails within five seconds.
pub async fn connect(address: &Address, token: &Token) -> Result<Connection, ConnectError> {
    let (target, tls) = (address.clone(), tls::connector(token.pin));
    let dialler = tower::service_fn(move |_| dial(target.clone(), tls.clone()));
    let channel = Endpoint::from_static("http://tunefork")
        .connect_timeout(CONNECT_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_BYTES)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .keep_alive_while_idle(true)
        .connect_with_connector_lazy(dialler);
    let mut bearer: AsciiMetadataValue = token.bearer().parse().expect("hex digits fit a header");
    bearer.set_sensitive(true);
    let connection =
        Connection { address: address.clone(), channel: InterceptedService::new(channel, Bearer(bearer)) };

    let address = address.clone();
    let first_call = timeout(CONNECT_TIMEOUT, connection.objects().probe(v1::ProbeRequest::default())).await;
    match first_call {
        Err(_) => {
            let cause = format!("no answer in {} seconds", CONNECT_TIMEOUT.as_secs());
            Err(ConnectError::Unreachable { address, cause })
        }
        Ok(Err(status)) if status.code() == Code::Unauthenticated => Err(ConnectError::Refused { address }),
        Ok(Err(status)) if is_transient(&status) => Err(explain(address, &status)),
        Ok(_) => Ok(connection),
    }
}

fn explain(address: Address, status: &Status) -> ConnectError {
    let causes = iter::successors(status.source(), |&error| error.source());
    let Some(root) = causes.last() else {
        return ConnectError::Unreachable { address, cause: status.message().to_owned() };
    };
    let tls_error = root.downcast_ref().and_then(io::Error::get_ref).and_then(|inner| inner.downcast_ref());
    let cause = match tls_error {
        Some(rustls::Error::InvalidCertificate(_)) => return ConnectError::WrongHead { address },
        Some(other) => format!("what answers there is not a Tunefork head ({other})"),
        None => root.to_string(),
    };
    ConnectError::Unreachable { address, cause }
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

async fn dial(address: Address, tls: TlsConnector) -> io::Result<TokioIo<Box<dyn Socket>>> {
    let socket: Box<dyn Socket> = match address {
        Address::Unix(path) => Box::new(unix::connect(&path).await?),
        Address::Tcp { host, port } => {
            let tcp = TcpStream::connect((host, port)).await?;
            tcp.set_nodelay(true)?;
            let name = ServerName::from(tcp.peer_addr()?.ip());
            Box::new(tls.connect(name, tcp).await?)
        }
    };
    Ok(TokioIo::new(socket))
}

macro_rules! capped {
    ($client:ident, $connection:ident) => {
        $client::new($connection.channel.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES)
    };
}

impl Connection {
    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn experiments(&self) -> ExperimentsClient {
        capped!(ExperimentsClient, self)
    }

    pub fn workers(&self) -> WorkersClient {
        capped!(WorkersClient, self)
    }

    pub fn objects(&self) -> ObjectsClient {
        capped!(ObjectsClient, self)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("address", &self.address).finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub struct Bearer(AsciiMetadataValue);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

//! Owns the socket on which trials, and their threads and forks, store and fetch objects.

use std::rc::Rc;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::agent::Agent;
use crate::cache::Afterwards;
use crate::protocol::{self, ObjectRequest};

const MAX_REQUEST_BYTES: u64 = 16 << 10;

pub async fn serve(listener: UnixListener, agent: Rc<Agent>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::task::spawn_local(converse(stream, agent.clone()))),
            Err(error) => {
                tracing::warn!("cannot take a trial's request for an object: {error}");
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(mut stream: UnixStream, agent: Rc<Agent>) -> std::io::Result<()> {
    let mut line = Vec::new();
    BufReader::new(&mut stream).take(MAX_REQUEST_BYTES).read_until(b'\n', &mut line).await?;
    let (serial, request) = serde_json::from_slice(&line)?;
    let answer = answer(&agent, serial, request).await.map_err(|error| error.to_string());
    stream.write_all(&protocol::line(&answer)).await
}

/// The objects stay until the attempt ends, or has sent them to the head.
async fn answer(agent: &Agent, serial: u64, request: ObjectRequest) -> anyhow::Result<String> {
    let attempt = agent.attempt_numbered(serial).ok_or_else(|| anyhow::anyhow!("the trial has ended"))?;
    let cache = &agent.context.cache;
    match request {
        ObjectRequest::Adopt(file) => {
            let (id, lease) = cache.add(move |store| store.adopt(file).map(|id| (id, vec![id]))).await?;
            attempt.adopted.borrow_mut().insert(id, lease);
            Ok(id.to_string())
        }
        ObjectRequest::Locate(tree) => {
            let lease = cache.fetch(&[tree], Afterwards::Keep).await?;
            attempt.leases.borrow_mut().push(lease);
            Ok(tree.manifest.to_string())
        }
    }
}

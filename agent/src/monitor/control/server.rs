//! Accepts requests and passes them to the event loop. No client can block that loop.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agent_base::messages::reason;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::UCred;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::{Envelope, PROTOCOL_VERSION, Request, Response, TIMEOUT};
use crate::os::state_dir::socket_path;

const MAX_CLIENTS: usize = 16;
const MAX_REQUEST_BYTES: u64 = 1 << 20;
/// The pause after a failed `accept`, which would otherwise fail again at once.
const BACK_OFF: Duration = Duration::from_millis(200);

/// A request, who sent it, and where to send its response.
pub type Pending = (Request, UCred, oneshot::Sender<Response>);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {}: {}; choose a shorter or writable --state-dir", path.display(), reason(source))]
pub struct Error {
    path: PathBuf,
    source: io::Error,
}

/// Dropping it removes the socket.
pub struct Server {
    path: PathBuf,
    pub requests: mpsc::Receiver<Pending>,
}

impl Server {
    /// The caller holds the state folder's lock, so an existing socket is stale.
    pub fn listen(state_dir: &Path) -> Result<Self, Error> {
        let path = socket_path(state_dir);
        let bind = || {
            fs::remove_file(&path)
                .or_else(|error| if path.exists() { Err(error) } else { Ok(()) })?;
            let listener = UnixListener::bind(&path)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
        };
        let listener = bind().map_err(|source| Error { path: path.clone(), source })?;
        let (sender, requests) = mpsc::channel(MAX_CLIENTS);
        tokio::spawn(accept(listener, sender));
        Ok(Self { path, requests })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // If this fails, the next start removes the stale socket.
        let _ = fs::remove_file(&self.path);
    }
}

async fn accept(listener: UnixListener, event_loop: mpsc::Sender<Pending>) {
    let permits = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((client, _)) = listener.accept().await else {
            sleep(BACK_OFF).await;
            continue;
        };
        let event_loop = event_loop.clone();
        tokio::spawn(async move {
            let mut client = BufReader::new(client);
            while let Ok(Ok(true)) = timeout(TIMEOUT, serve(&mut client, &event_loop)).await {}
            drop(permit);
        });
    }
}

/// Answers one request. Returns false if the client has closed the connection.
async fn serve(
    client: &mut BufReader<UnixStream>,
    event_loop: &mpsc::Sender<Pending>,
) -> io::Result<bool> {
    let peer = client.get_ref().peer_cred()?;
    let uid = peer.uid();
    let mut line = String::new();
    if client.take(MAX_REQUEST_BYTES).read_line(&mut line).await? == 0 {
        return Ok(false);
    }
    let response: Response = match serde_json::from_str(&line) {
        _ if uid != 0 && uid != rustix::process::geteuid().as_raw() => {
            Err("only root may ask; use sudo".into())
        }
        Ok(Envelope { version: PROTOCOL_VERSION, request }) => {
            let (reply, response) = oneshot::channel();
            event_loop.send((request, peer, reply)).await.map_err(io::Error::other)?;
            response.await.map_err(io::Error::other)?
        }
        _ => Err("it doesn't know that request; ask with the same binary that is running".into()),
    };
    client.write_all(format!("{}\n", serde_json::json!(response)).as_bytes()).await.map(|()| true)
}

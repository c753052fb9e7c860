//! Network sinks. Each has two threads: one moves lines from the queue to the spool, and the other
//! sends them from there over syslog, HTTP or Kafka.

mod connection;
mod error;
pub mod http;
pub mod kafka;
mod progress;
pub mod resolver;
mod secret;
mod sender;
pub mod settings;
pub mod shorten;
mod spooler;
mod syslog;
mod tls;
mod transport;

use std::path::Path;
use std::sync::Arc;
use std::thread;

use self::connection::Dialer;
pub use self::error::Error;
use self::http::{Http, Proxy};
use self::kafka::Kafka;
pub use self::progress::Progress;
pub use self::secret::{Login, Secret};
use self::sender::Sender;
use self::settings::Settings;
use self::spooler::Spooler;
use self::syslog::Syslog;
pub use self::tls::TlsFiles;
use self::transport::Transport;
use crate::destination::{Protocol, Remote};
use crate::queue::Queue;
use crate::spool::Spool;

/// Starts a sink's threads. It fails if a credential, a certificate or the spool is unusable, but
/// does not wait for the receiver.
pub fn start(
    name: &str,
    remote: &Remote,
    settings: &Settings,
    spool_folder: &Path,
    queue: Arc<Queue>,
) -> Result<Arc<Progress>, Error> {
    let transport = transport(name, remote, settings.clone())?;
    let spool = Spool::open(settings.spool_bytes.map(|bytes| (spool_folder, bytes)))?;
    let progress = Arc::new(Progress::new(name));
    let spooler = Arc::new(Spooler::new(queue, spool, progress.clone()));
    let sender = Sender::new(spooler.clone(), transport, settings.line_bytes);
    let named = |name: &str| thread::Builder::new().name(name.into());
    named("spool").spawn(move || spooler.run()).map_err(Error::Thread)?;
    named("send").spawn(move || sender.run()).map_err(Error::Thread)?;
    Ok(progress)
}

fn transport(name: &str, remote: &Remote, settings: Settings) -> Result<Box<dyn Transport>, Error> {
    let password = settings.login.as_ref().map(|login| &login.password);
    password.map(Secret::read).transpose()?;
    if !remote.has_tls && (password.is_some() || settings.token.is_some()) {
        log::warn!("{name} logs in without TLS; use https:// or kafka+tls:// beyond this host");
    }
    let dialer = || Dialer::new(settings.tls.clone());
    Ok(match remote.protocol.clone() {
        Protocol::Syslog(socket) => Box::new(Syslog::new(socket, dialer()?, &settings)),
        Protocol::Kafka { brokers, topic } => {
            Box::new(Kafka::new(brokers, topic, dialer()?, settings))
        }
        Protocol::Http { server, target } => {
            let proxy = Proxy::for_server(&server, remote.has_tls, std::env::var_os)?;
            if let Some(Proxy { address, variable, .. }) = &proxy {
                log::info!("{name} sends through the proxy at {address}, which {variable} names");
            }
            Box::new(Http::new(server, &target, proxy, settings)?)
        }
    })
}

//! Sets ureq up to use the sinks' own sockets, and so never to call `getaddrinfo`.

use std::io::{self, ErrorKind, Read};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent_base::locks::lock;
use ureq::config::Config;
use ureq::http::{Request, Response, Uri};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectProxyConnector, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout,
    RustlsConnector, Transport,
};
use ureq::{Agent, Body};

use super::proxy::Proxy;
use crate::destination::Address;
use crate::network::connection::{Connection, Dialer, TIMEOUT};
use crate::network::error::{Error, is_timeout};
use crate::network::settings::Settings;
use crate::network::tls::TlsFiles;

/// Where the status decides the outcome, a slow or endless body isn't waited for.
const BODY_TIMEOUT: Duration = Duration::from_secs(1);
/// A little over the 64 KiB that ureq allows for a response's headers.
const BUFFER_BYTES: usize = 68 << 10;

/// Why the current request couldn't be written whole.
type WriteError = Arc<Mutex<Option<io::Error>>>;

/// An HTTP client for one server. It keeps its connection open between requests.
pub struct Client {
    agent: Agent,
    proxy_variable: Option<&'static str>,
    write_error: WriteError,
}

impl Client {
    pub fn new(
        server: &Address,
        settings: &Settings,
        proxy: Option<&Proxy>,
    ) -> Result<Self, Error> {
        let config = Config::builder()
            .tls_config(
                settings.tls.as_ref().map(TlsFiles::load_for_ureq).transpose()?.unwrap_or_default(),
            )
            .proxy(proxy.map(|proxy| proxy.url.clone()))
            .user_agent(concat!("agent/", env!("CARGO_PKG_VERSION")))
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_recv_response(Some(TIMEOUT))
            .timeout_recv_body(Some(if settings.api.answers_in_body() {
                TIMEOUT
            } else {
                BODY_TIMEOUT
            }))
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES);
        let (proxy_variable, write_error) = (proxy.map(|it| it.variable), WriteError::default());
        let tcp = TcpConnector {
            address: proxy.map_or(server, |proxy| &proxy.address).clone(),
            proxy_tls: proxy.is_some_and(Proxy::has_tls).then(TlsFiles::default),
            proxy_variable,
            write_error: write_error.clone(),
        };
        let connector =
            ().chain(ConnectProxyConnector::default()).chain(tcp).chain(RustlsConnector::default());
        let agent = Agent::with_parts(config.build(), connector, NoResolver);
        Ok(Self { agent, proxy_variable, write_error })
    }

    /// Returns a response of any status, but a 2xx only if the request was written whole.
    pub fn send(&self, request: Request<&[u8]>) -> Result<Response<Body>, Error> {
        match (self.agent.run(request), lock(&self.write_error).take()) {
            (Ok(response), _) if !response.status().is_success() => Ok(response),
            (_, Some(error)) => Err(error.into()),
            (outcome, None) => outcome.map_err(|error| self.convert(error)),
        }
    }

    fn convert(&self, error: ureq::Error) -> Error {
        let malformed = Error::Malformed("HTTP");
        match (error, self.proxy_variable) {
            (ureq::Error::Io(error), _) => error.into(),
            (ureq::Error::Timeout(_), _) => Error::Io(ErrorKind::TimedOut.into()),
            (ureq::Error::Rustls(error), _) => error.into(),
            (ureq::Error::Tls(cause), _) => rustls::Error::General(cause.into()).into(),
            (ureq::Error::Other(error), _) => error.downcast().map_or(malformed, |ours| *ours),
            (ureq::Error::ConnectProxyFailed(cause), Some(variable)) => {
                Error::Proxy { variable, cause }
            }
            // The text of the others may quote the URL or the response, and so a credential.
            _ => malformed,
        }
    }
}

/// ureq resolves before every request, even on an open connection. So this returns nothing, and
/// [`TcpConnector`] resolves when it connects.
#[derive(Debug)]
struct NoResolver;

impl Resolver for NoResolver {
    fn resolve(
        &self,
        _: &Uri,
        _: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        Ok(self.empty())
    }
}

/// Connects to the proxy if there is one, and otherwise to the server.
#[derive(Debug)]
struct TcpConnector {
    address: Address,
    /// An `https://` proxy is checked against the system's CAs, and gets no client certificate.
    proxy_tls: Option<TlsFiles>,
    proxy_variable: Option<&'static str>,
    write_error: WriteError,
}

impl<In: Transport> Connector<In> for TcpConnector {
    type Out = Either<In, Socket>;

    fn connect(
        &self,
        _: &ConnectionDetails,
        through_proxy: Option<In>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        if let Some(transport) = through_proxy {
            return Ok(Some(Either::A(transport)));
        }
        let connection = Dialer::new(self.proxy_tls.clone())
            .and_then(|mut dialer| dialer.dial(&self.address))
            .map_err(|error| self.proxy_variable.into_iter().fold(error, Error::of_proxy))
            .map_err(|error| ureq::Error::Other(error.into()))?;
        let buffers = LazyBuffers::new(BUFFER_BYTES, BUFFER_BYTES);
        Ok(Some(Either::B(Socket { connection, buffers, write_error: self.write_error.clone() })))
    }
}

#[derive(Debug)]
struct Socket {
    connection: Connection,
    buffers: LazyBuffers,
    write_error: WriteError,
}

impl Transport for Socket {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    /// A server may answer 413 and close before it has read the whole request. ureq reads no
    /// response after a failed write, so the failure is kept from it, for [`Client::send`].
    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        let mut write_error = lock(&self.write_error);
        if write_error.is_none() {
            match self.connection.send(&self.buffers.output()[..amount]) {
                Err(error) if is_timeout(&error) => {
                    return Err(ureq::Error::Timeout(timeout.reason));
                }
                outcome => *write_error = outcome.err(),
            }
        }
        Ok(())
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        let limit = timeout.not_zero().map_or(TIMEOUT, |it| *it);
        self.connection.socket().set_read_timeout(Some(limit))?;
        loop {
            match self.connection.read(self.buffers.input_append_buf()) {
                Ok(count) => {
                    self.buffers.input_appended(count);
                    return Ok(count > 0);
                }
                // The kernel doesn't restart a read that has a timeout after a signal.
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if is_timeout(&error) => {
                    return Err(ureq::Error::Timeout(timeout.reason));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn is_open(&mut self) -> bool {
        self.connection.expect_silence(Duration::ZERO).is_ok()
    }

    fn is_tls(&self) -> bool {
        matches!(self.connection, Connection::Tls(_))
    }
}

//! The connection to the API server.

use std::cell::RefCell;
use std::error::Error as _;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use agent_base::messages::reason;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::rt::TokioExecutor;
use kube::api::{Api, ApiResource, DynamicObject, Patch, PatchParams};
use kube::client::ConfigExt;
use kube::config::Kubeconfig;
use kube::{Client, Config};
use serde_json::Value;
use tower::{BoxError, ServiceBuilder, service_fn};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const KEEPALIVE: Duration = Duration::from_secs(30);
/// The name under which the API server records the fields that the agent has set.
const FIELD_MANAGER: &str = "agent";

/// Finds a host's addresses. It may block. libc's resolver won't do in a static binary.
pub type Resolve = fn(&str) -> io::Result<Vec<SocketAddr>>;

/// Why there is no client, or why a request has failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The agent isn't in a pod that has a token.
    #[error(
        "cannot use the pod's service account: {0}; mount its token, or outside a pod pass --kubeconfig"
    )]
    ServiceAccount(String),
    /// The file is missing or malformed.
    #[error("cannot use {}: {}; check it with `kubectl --kubeconfig`", .0.display(), .1)]
    Kubeconfig(PathBuf, String),
    /// The server has answered with this status and message.
    #[error("it answered {0}: {1:.300}")]
    Refused(u16, String),
    /// The server can't be reached.
    #[error("{0}")]
    Unreachable(String),
    /// The thread can't be started.
    #[error("cannot start the thread for Kubernetes: {}; check the limits on open files and threads", reason(.0))]
    Thread(#[from] io::Error),
}

impl Error {
    pub(crate) fn timeout() -> Self {
        Self::Unreachable("it doesn't answer".into())
    }

    pub(crate) fn code(&self) -> Option<u16> {
        if let Self::Refused(code, _) = self { Some(*code) } else { None }
    }

    pub(crate) fn fix(&self) -> &'static str {
        match self.code() {
            Some(401) => "renew the agent's token or certificate",
            Some(403) => "give the agent the roles of its Helm chart",
            Some(404) => "apply the chart's CustomResourceDefinitions, and create the namespace",
            _ => "check that the API server is up, and that this node can reach it",
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            return Self::Refused(status.code, status.message);
        }
        // The outer errors name only layers of the client.
        let causes = std::iter::successors(error.source(), |&it| it.source());
        Self::Unreachable(causes.last().map_or(error.to_string(), ToString::to_string))
    }
}

/// A type of object. All are read as plain JSON, which keeps the API's large types out of the binary.
pub fn resource(api_version: &str, kind: &str, plural: &str) -> ApiResource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let [group, version, api_version, kind, plural] =
        [group, version, api_version, kind, plural].map(String::from);
    ApiResource { group, version, api_version, kind, plural }
}

pub struct Connection {
    kubeconfig: Option<PathBuf>,
    resolve: Resolve,
    client: RefCell<Client>,
}

impl Connection {
    /// It must be called inside a runtime.
    pub fn new(kubeconfig: Option<PathBuf>, resolve: Resolve) -> Result<Self, Error> {
        let client = RefCell::new(client(kubeconfig.as_ref(), resolve)?);
        Ok(Self { kubeconfig, resolve, client })
    }

    /// The namespace of the agent's pod, or of the kubeconfig's context.
    pub fn namespace(&self) -> String {
        self.client.borrow().default_namespace().into()
    }

    pub fn api(&self, resource: &ApiResource, namespace: Option<&str>) -> Api<DynamicObject> {
        let client = self.client.borrow().clone();
        match namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, resource),
            None => Api::all_with(client, resource),
        }
    }

    /// After a 401, reads the credentials again, since they have probably been rotated.
    pub fn note_failure(&self, error: &Error) {
        if error.code() == Some(401)
            && let Ok(client) = client(self.kubeconfig.as_ref(), self.resolve)
        {
            self.client.replace(client);
        }
    }

    pub async fn call<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Error> {
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, request).await;
        answer
            .map_err(|_| Error::timeout())?
            .map_err(Error::from)
            .inspect_err(|it| self.note_failure(it))
    }

    /// Creates or updates an object, whatever its version, so that it can't conflict.
    pub async fn apply(
        &self,
        resource: &ApiResource,
        (namespace, name): (Option<&str>, &str),
        mut object: Value,
    ) -> Result<(), Error> {
        object["apiVersion"] = resource.api_version.clone().into();
        object["kind"] = resource.kind.clone().into();
        object["metadata"]["name"] = name.into();
        let (api, params) =
            (self.api(resource, namespace), PatchParams::apply(FIELD_MANAGER).force());
        self.call(api.patch(name, &params, &Patch::Apply(object))).await.map(drop)
    }
}

fn client(kubeconfig: Option<&PathBuf>, resolve: Resolve) -> Result<Client, Error> {
    let build = || -> Result<Client, BoxError> {
        let mut config = match kubeconfig {
            Some(path) => Config::try_from(Kubeconfig::read_from(path)?)?,
            None => Config::incluster()?,
        };
        // As behind `kubectl proxy`. The host may have no CA certificates, and needs none.
        if config.cluster_url.scheme_str() == Some("http") {
            config.root_cert.get_or_insert_default();
        }
        let resolver = service_fn(move |name: Name| async move {
            let found = tokio::task::spawn_blocking(move || resolve(name.as_str())).await?;
            found.map(Vec::into_iter)
        });
        let mut tcp = HttpConnector::new_with_resolver(resolver);
        tcp.enforce_http(false);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(KEEPALIVE));
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .build(config.rustls_https_connector_with_connector(tcp)?);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(http);
        Ok(Client::new(service, config.default_namespace))
    };
    build().map_err(|error| match kubeconfig {
        // A parser's message goes on to quote the file, which may hold a token.
        Some(path) => Error::Kubeconfig(path.clone(), error.to_string().lines().take(1).collect()),
        None => Error::ServiceAccount(error.to_string()),
    })
}

/// Between half and one and a half times as long, so that nodes don't act in step.
pub fn jittered(time: Duration) -> Duration {
    time.mul_f64(0.5 + f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX))
}

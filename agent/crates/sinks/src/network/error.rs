//! Why a network sink can't start or send. No error holds a credential.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use agent_base::messages::{counted, reason};
use agent_base::{permissions, text_file};
use kafka_protocol::ResponseError as Kafka;
use ureq::http::StatusCode;

use super::resolver;
use crate::destination::Address;
use crate::spool;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Spool(#[from] spool::Error),
    #[error("cannot read its spool: {}; check the disk", reason(.0))]
    SpoolUnreadable(io::Error),
    #[error("cannot start a thread: {}; check the limit on threads", reason(.0))]
    Thread(io::Error),
    #[error(transparent)]
    File(#[from] text_file::Error),
    #[error("the variable that `{0}` names is empty or not set; set it in the agent's environment")]
    NoVariable(&'static str),
    #[error("{}: {fault}; correct the file", path.display())]
    Content { path: PathBuf, fault: String },
    #[error("a credential has a line break or another control character in it; remove that")]
    ControlCharacter,
    #[error(
        "found no CA certificates on this system{}; install ca-certificates, or set `ca-file`",
        .0.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default()
    )]
    NoAuthorities(Option<String>),
    #[error("{}; {}", .0, .0.fix())]
    Permissions(#[from] permissions::Error),
    #[error("cannot resolve {host}: {source}; check the name and /etc/resolv.conf")]
    Resolve { host: String, source: resolver::Error },
    #[error("cannot connect to {address}: {}; check that the receiver is up", describe(source))]
    Connect { address: Address, source: io::Error },
    #[error(
        "TLS failed: {0}; check `ca-file`, `cert-file` and the names in the receiver's certificate"
    )]
    Tls(#[from] rustls::Error),
    #[error("{}; check the receiver's log, and whether it expects TLS or a login", describe(.0))]
    Io(io::Error),
    #[error("the answer is not {0}; check the port, and whether it expects TLS")]
    Malformed(&'static str),
    #[error("it answered {status}{}; {}", saying(excerpt), http_fix(status.as_u16()))]
    Status { status: StatusCode, retry_after: Option<Duration>, excerpt: String },
    #[error("the answer is not that of {api}{}; check the URL and `api`", saying(excerpt))]
    Foreign { api: &'static str, excerpt: String },
    /// The rest of the request was accepted, so it must not be sent again.
    #[error("it has dropped {}{}; check the receiver's log", counted(*count as usize, "line"), saying(excerpt))]
    Dropped { count: u64, excerpt: String },
    #[error("cannot use the variable {variable}: expected {expected}; correct or unset it")]
    ProxyVariable { variable: &'static str, expected: &'static str },
    #[error(
        "cannot use the proxy that {variable} names: {cause}; check the proxy and the variable, or add the receiver to NO_PROXY"
    )]
    Proxy { variable: &'static str, cause: String },
    #[error("Kafka error {}: {}", .0.code(), kafka_fix(*.0))]
    Kafka(Kafka),
    #[error("the broker didn't prove that it knows the password; check that it is the right one")]
    ScramProof,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().map_or_else(Self::Io, Self::Tls)
    }
}

impl Error {
    /// Whether the receiver might accept fewer lines, or other ones.
    pub fn blames_content(&self) -> bool {
        match self {
            // With `Retry-After`, the receiver says that the fault is temporary.
            Self::Status { status, retry_after: None, .. } => {
                matches!(status.as_u16(), 400 | 413 | 422)
            }
            Self::Kafka(Kafka::MessageTooLarge | Kafka::RecordListTooLarge) => true,
            Self::Kafka(Kafka::InvalidRecord) => true,
            Self::Io(error) => error.raw_os_error() == Some(libc::EMSGSIZE),
            _ => false,
        }
    }

    /// Like [`Self::blames_content`], but also for statuses that usually have another cause. A web
    /// application firewall answers with them to a line that mentions `/etc/shadow`.
    pub fn may_blame_content(&self) -> bool {
        self.blames_content()
            || matches!(self, Self::Status { status, retry_after: None, .. }
                if matches!(status.as_u16(), 403 | 406 | 409))
    }

    /// Whether the receiver was reached, but a transfer took too long.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Io(error) if is_timeout(error))
    }

    /// Whether another Kafka broker, with another partition, might do better.
    pub fn blames_broker(&self) -> bool {
        match self {
            Self::Resolve { .. } | Self::Connect { .. } | Self::Tls(_) | Self::Io(_) => true,
            Self::Malformed(_) | Self::Kafka(Kafka::KafkaStorageError) => true,
            Self::Kafka(error) => is_short_of_replicas(*error),
            _ => false,
        }
    }

    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Status { retry_after, .. } = self { *retry_after } else { None }
    }

    /// Turns a failure to reach a proxy into one whose advice is about the proxy.
    pub fn of_proxy(self, variable: &'static str) -> Self {
        let cause = match self {
            Self::Resolve { host, source } => format!("cannot resolve {host}: {source}"),
            Self::Connect { address, source } => {
                format!("cannot connect to {address}: {}", describe(&source))
            }
            Self::Tls(error) => format!("TLS failed: {error}"),
            Self::Io(error) => describe(&error),
            other => other.to_string(),
        };
        Self::Proxy { variable, cause }
    }
}

/// An expired `SO_RCVTIMEO` or `SO_SNDTIMEO` shows as `WouldBlock`.
pub fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        _ if is_timeout(error) => "no answer in time".into(),
        ErrorKind::UnexpectedEof => "the receiver closed the connection".into(),
        _ => reason(error),
    }
}

fn saying(excerpt: &str) -> String {
    if excerpt.is_empty() { String::new() } else { format!(", saying `{excerpt}`") }
}

fn http_fix(status: u16) -> &'static str {
    match status {
        300..=399 => "redirects aren't followed, so give the final URL",
        401 | 403 => "check the credentials",
        404 | 405 => "check the URL's path",
        407 => "check the user and password in http_proxy or HTTP_PROXY",
        413 => "raise the receiver's limit, or lower `max-line`",
        _ => "check the receiver's log",
    }
}

fn is_short_of_replicas(error: Kafka) -> bool {
    matches!(
        error,
        Kafka::RequestTimedOut | Kafka::NotEnoughReplicas | Kafka::NotEnoughReplicasAfterAppend
    )
}

fn kafka_fix(error: Kafka) -> &'static str {
    match error {
        _ if is_short_of_replicas(error) => "too few replicas answer; check the brokers",
        Kafka::UnknownTopicOrPartition | Kafka::InvalidTopicException => {
            "there is no such topic; create it"
        }
        Kafka::LeaderNotAvailable | Kafka::NotLeaderOrFollower => {
            "the partition has no leader; wait for one, or check the brokers"
        }
        Kafka::MessageTooLarge | Kafka::RecordListTooLarge => {
            "the message is too large; raise max.message.bytes, or lower `max-line`"
        }
        Kafka::TopicAuthorizationFailed | Kafka::ClusterAuthorizationFailed => {
            "this user may not write to the topic; check its ACLs"
        }
        Kafka::InvalidTimestamp => {
            "the record's time is out of range, so this host's clock and the broker's differ; \
             correct the clock, or set the topic's message.timestamp.type to LogAppendTime"
        }
        Kafka::UnsupportedSaslMechanism | Kafka::IllegalSaslState => {
            "this SASL mechanism isn't offered; check `sasl` and the port"
        }
        Kafka::SaslAuthenticationFailed => "the login failed; check `user` and the password",
        Kafka::InvalidRecord => "the record is invalid; use a topic that isn't compacted",
        _ => "check the broker's log",
    }
}

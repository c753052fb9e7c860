//! The settings that only network sinks have.

use std::path::PathBuf;

use super::http::Api;
use super::secret::{Login, Secret};
use super::tls::TlsFiles;

/// Syslog's facilities, by name.
#[rustfmt::skip]
pub const FACILITIES: [(&str, u8); 12] = [
    ("user", 1), ("daemon", 3), ("auth", 4), ("authpriv", 10),
    ("local0", 16), ("local1", 17), ("local2", 18), ("local3", 19),
    ("local4", 20), ("local5", 21), ("local6", 22), ("local7", 23),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// The spool's cap. With `None`, unsent lines are held in memory only.
    pub spool_bytes: Option<u64>,
    /// A longer line is shortened.
    pub line_bytes: usize,
    pub tls: Option<TlsFiles>,
    pub login: Option<Login>,
    pub mechanism: Option<Mechanism>,
    pub token: Option<Secret>,
    pub headers_file: Option<PathBuf>,
    pub api: Api,
    /// For Elasticsearch and Splunk.
    pub index: Option<String>,
    pub gzip: bool,
    pub facility: u8,
    pub framing: Framing,
}

/// How syslog messages are delimited in a stream. RFC 6587 has both ways, and RFC 5425 only octets.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Framing {
    #[default]
    Newline,
    Octets,
}

/// A SASL mechanism, for Kafka.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

impl Mechanism {
    pub const ALL: [Self; 3] = [Self::Plain, Self::ScramSha256, Self::ScramSha512];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::ScramSha256 => "scram-sha-256",
            Self::ScramSha512 => "scram-sha-512",
        }
    }
}

//! The root-only Unix socket behind `agent status`, `latency`, `top`, `allow`, `respond` and `hook`. Each
//! request is one line of JSON, and so is its response.

pub mod client;
#[cfg(test)]
pub mod fuzz;
pub mod server;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::allowlist::Allowlist;
use crate::containers::hook::Announcement;
use crate::respond;

const PROTOCOL_VERSION: u32 = 1;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    Latency,
    Top,
    /// Adds or removes allowlist entries. The response is the resulting allowlist.
    Allow {
        entries: Allowlist,
        remove: bool,
    },
    /// The response is a list of reports.
    Respond(respond::Request),
    /// From `agent hook`. The response waits until the container has its policy.
    Container(Box<Announcement>),
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    version: u32,
    /// The key is fixed, because a newer client meets an older agent during an upgrade.
    #[serde(rename = "question")]
    request: Request,
}

/// The result of a request, or an error message.
pub type Response = Result<serde_json::Value, String>;

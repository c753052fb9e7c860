//! The observing hooks, one file for each family. The table in `agent_common` says where each
//! attaches.
//!
//! `open_files` and `recvmsg` have no hooks, and serve `exec` and `dns`.

mod access;
mod attributes;
mod credentials;
mod dns;
mod exec;
mod file;
mod isolation;
mod kernel;
mod network;
mod open_files;
mod port_scan;
mod process;
mod raw_socket;
mod recvmsg;
mod watched_file;

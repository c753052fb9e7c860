//! What the kernel programs and the agent agree on: the kinds of record with their layouts and
//! hooks, the kernel facts that programs need, and the formats of filters, automata and maps.
//!
//! It is `no_std`, since it is compiled for BPF too, and may depend on nothing but `zerocopy`. Both
//! sides are built together, so none of it is a stable format, unless its comment says that it is
//! pinned.

#![cfg_attr(not(test), no_std)]
#![warn(missing_docs)]

#[macro_use]
mod events;
#[macro_use]
mod table;

pub mod access;
pub mod account;
pub mod automaton;
pub mod facts;
pub mod fingerprint;
pub mod gate;
pub mod hash;
pub mod histogram;
pub mod hooks;
pub mod kind;
pub mod path_filter;
pub mod payloads;
pub mod provenance;
pub mod records;
pub mod scope;
pub mod selection;
pub mod settings;
pub mod typed;

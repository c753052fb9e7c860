//! The enforcing hooks, one file for each family. Each only describes what is being done, and
//! leaves the verdict to the policies. A hook that can't read its arguments lets the call go ahead.

mod agent;
mod attributes;
mod cgroup;
mod descriptor;
mod file;
mod mount;
mod network;
mod process;
mod sctp;

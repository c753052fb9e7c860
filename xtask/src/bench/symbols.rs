//! Names the function at an address of a guest.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use bench_plan::Profile;

use crate::shell::{Run, command};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    /// With their trampolines.
    Programs,
    Kernel,
    Agent,
    /// The workload itself, and the vDSO.
    Rest,
}

impl Layer {
    pub fn title(self) -> &'static str {
        ["The kernel programs", "The kernel", "The agent", "The rest of user space"][self as usize]
    }
}

/// By their first addresses.
pub struct Symbols(BTreeMap<u64, (Layer, String)>);

/// The address, type and name in each line of `nm` or `/proc/kallsyms`.
fn rows(listing: &str) -> impl Iterator<Item = (u64, &str, &str)> {
    listing.lines().filter_map(|line| {
        let (address, rest) = line.split_once(' ')?;
        let (kind, name) = rest.split_once(' ')?;
        Some((u64::from_str_radix(address, 16).ok()?, kind, name.split('\t').next()?))
    })
}

impl Symbols {
    pub fn read(profile: &Profile, agent: &Path) -> Result<Self> {
        let listing = command("nm").args(["--demangle", "--defined-only"]).arg(agent).read()?;
        Ok(Self::parse(&profile.kernel_symbols, &listing, profile.agent_address))
    }

    fn parse(kernel: &str, agent: &str, agent_address: u64) -> Self {
        let is_code = |kind: &str| "tTwWi".contains(kind);
        let of_kernel = rows(kernel).filter(|it| is_code(it.1)).map(|(address, _, name)| {
            // A program's name follows its hash.
            let symbol = match name.strip_prefix("bpf_prog_").and_then(|it| it.split_once('_')) {
                Some((hash, name)) if hash.len() == 16 => (Layer::Programs, name),
                _ if name.strip_prefix("bpf_trampoline_").is_some_and(is_number) => {
                    (Layer::Programs, "(trampolines)")
                }
                _ => (Layer::Kernel, name),
            };
            (address, symbol)
        });
        let of_agent = rows(agent).filter_map(|(offset, kind, name)| {
            let symbol = match name {
                "_end" => (Layer::Rest, ""),
                _ if is_code(kind) => (Layer::Agent, name),
                _ => return None,
            };
            Some((agent_address + offset, symbol))
        });
        let all = of_kernel.chain(of_agent);
        Self(all.map(|(address, (layer, name))| (address, (layer, name.into()))).collect())
    }

    pub fn at(&self, address: u64) -> (Layer, &str) {
        let found = self.0.range(..=address).next_back();
        found.map_or((Layer::Rest, ""), |(_, (layer, name))| (*layer, name))
    }
}

fn is_number(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_belongs_to_the_function_before_it() {
        let kernel = "ffff000000001000 T bpf_prog_put\nffff000000001800 d data\n\
            ffff000000002000 t bpf_prog_0123456789abcdef_climb\t[bpf]\n\
            ffff000000003000 t bpf_trampoline_6442\t[bpf]\n";
        let symbols = Symbols::parse(kernel, "10 t <A as B>::c\n80 B _end\n", 0x7000);
        for (address, layer, name) in [
            (0x6fff, Layer::Rest, ""),
            (0x7011, Layer::Agent, "<A as B>::c"),
            (0x7081, Layer::Rest, ""),
            (0xffff_0000_0000_1801, Layer::Kernel, "bpf_prog_put"),
            (0xffff_0000_0000_2000, Layer::Programs, "climb"),
            (0xffff_0000_0000_3001, Layer::Programs, "(trampolines)"),
        ] {
            assert!(symbols.at(address) == (layer, name), "{address:x}");
        }
    }
}

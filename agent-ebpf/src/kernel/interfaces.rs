//! Reads the addresses of a network namespace's interfaces.

use agent_common::facts::Fact;

use crate::bpf::repeat::{CONTINUE, STOP, repeat};
use crate::bpf::settings::{self, fact, field};
use crate::kernel::ptr::{Untyped, word_at};

/// The most interfaces and addresses, together, that are searched.
const MAX_STEPS: u32 = 1 << 16;

struct Search {
    /// The current entry in the list of interfaces, and that list's head.
    link: u64,
    head: u64,
    /// The next entry in the interface's list of addresses, and where that list ends.
    entry: u64,
    end: u64,
    wanted: [u64; 2],
    is_ipv6: u64,
}

/// Non-zero if an interface in the namespace of that `struct sock` has the address, or there are
/// too many to tell. An IPv4 address is in `first`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn has_address(sock: u64, first: u64, last: u64, is_ipv6: u64) -> u32 {
    let head = word_at(sock, fact!(SockNet)) + fact!(NetDevices) as u64;
    // `entry` starts at `end`. Were that a constant, the verifier of Linux 6.1 would assume it in
    // every step.
    let mut search =
        Search { link: head, head, entry: sock, end: sock, wanted: [first, last], is_ipv6 };
    repeat(MAX_STEPS, step, &mut search);
    (search.link != 0).into()
}

/// Takes the next address or the next interface. It clears `link` at the end of them.
extern "C" fn step(_: u64, search: &mut Search) -> i64 {
    let has_ipv6 = settings::has(Fact::NetDeviceIp6) && settings::has(Fact::Ip6AddressLink);
    if let Some(entry) = Untyped::new(search.entry).filter(|_| search.entry != search.end) {
        let is_found = if has_ipv6 && search.is_ipv6 != 0 {
            let whole = search.entry.wrapping_sub(fact!(Ip6AddressLink) as u64);
            search.entry = entry.get(0);
            word_at(whole, fact!(Ip6AddressLocal)) == search.wanted[0]
                && word_at(whole, fact!(Ip6AddressLocal) + 8) == search.wanted[1]
        } else {
            search.entry = entry.get(field!(Ip4AddressNext));
            entry.get::<u32>(field!(Ip4AddressLocal)) == search.wanted[0] as u32
        };
        return if is_found { STOP } else { CONTINUE };
    }
    search.link = word_at(search.link, 0);
    if search.link == search.head || search.link == 0 {
        search.link = 0;
        return STOP;
    }
    let device = search.link.wrapping_sub(fact!(NetDeviceLink) as u64);
    (search.entry, search.end) = (0, 0);
    if search.is_ipv6 == 0 {
        search.entry = word_at(word_at(device, fact!(NetDeviceIp4)), fact!(Ip4Addresses));
    } else if has_ipv6 {
        search.end = word_at(device, fact!(NetDeviceIp6)) + fact!(Ip6Addresses) as u64;
        search.entry = word_at(search.end, 0);
    }
    CONTINUE
}

//! Port scans: many packets from one source to ports that nobody listens on.
//!
//! The hook runs in an interrupt, for no process, and only for packets that are dropped.

use agent_common::kind::Kind;
use agent_common::payloads::{AF_INET, AF_INET6, SCAN_PORTS, SCAN_SECONDS, Scan, SocketEnds};
use agent_common::records::Head;
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;

use crate::bpf::settings::{self, fact, field};
use crate::bpf::verifier::opaque;
use crate::entry::call::{Call, programs};
use crate::entry::event::Record;
use crate::kernel::ptr::Untyped;
use crate::kernel::socket::TCP;
use crate::ring;

programs! {
    tracepoint PortScan "port_scan" => dropped;
}

const TCP_FLAGS_OFFSET: usize = 13;
/// In every network namespace.
const LOOPBACK_INTERFACE: u32 = 1;

#[repr(C)]
struct Attempts {
    since_ns: u64,
    count: u64,
    /// The first `count` of these.
    ports: [u16; SCAN_PORTS as usize],
}

type BySource = LruHashMap<[u64; 2], Attempts>;

#[map]
static ATTEMPTS: BySource = LruHashMap::with_max_entries(2048, 0);

/// A local user can send from any number of addresses, and must not evict a remote scanner.
#[map]
static LOCAL_ATTEMPTS: BySource = LruHashMap::with_max_entries(512, 0);

/// Counts a port for its source. True for the one packet in each period that makes it a scan.
#[inline(never)]
fn completes_scan(table: &BySource, source: &[u64; 2], port: u16, now: u64) -> bool {
    // SAFETY: the value lives while the program runs. A race with another CPU can only miscount.
    let current = table.get_ptr_mut(source).map(|attempts| unsafe { &mut *attempts });
    let Some(attempts) =
        current.filter(|attempts| now < attempts.since_ns + SCAN_SECONDS * 1_000_000_000)
    else {
        let first = Attempts { since_ns: now, count: 1, ports: [port; SCAN_PORTS as usize] };
        // If it fails, the next packet starts the period.
        let _ = table.insert(source, first, 0);
        return false;
    };
    // The unused places hold the first port, so searching all of them is right.
    if attempts.ports.contains(&port) {
        return false;
    }
    let count = opaque(attempts.count as usize);
    let Some(place) = attempts.ports.get_mut(count) else { return false };
    (*place, attempts.count) = (port, count as u64 + 1);
    count + 1 == SCAN_PORTS as usize
}

/// `kfree_skb(struct sk_buff *skb, void *location, enum skb_drop_reason reason)`
#[inline(always)]
fn dropped(call: Call<true>) -> Option<()> {
    if call.arg(1) as u32 as usize != fact!(DropNoSocket) || !settings::watches_host() {
        return None;
    }
    let packet = call.pointer(0)?;
    let start = Untyped::new(packet.get(field!(PacketHead)))?;
    let ip = start.at(packet.get::<u16>(field!(PacketNetwork)).into());
    let transport = start.at(packet.get::<u16>(field!(PacketTransport)).into());
    let [remote_port, local_port]: [u16; 2] = transport.get(0);
    let (family, protocol, remote, local) = match ip.get::<u8>(0) >> 4 {
        4 => {
            (AF_INET, ip.get::<u8>(9), [ip.get::<u32>(12).into(), 0], [ip.get::<u32>(16).into(), 0])
        }
        6 => (AF_INET6, ip.get(6), ip.get(8), ip.get(24)),
        _ => return None,
    };
    let tcp_flags =
        if u16::from(protocol) == TCP { transport.get::<u8>(TCP_FLAGS_OFFSET) } else { 0 };
    // Late packets of closed connections have ACK or RST set, and would look like a scan.
    const RST_OR_ACK: u8 = 0x14;
    let is_local = packet.get::<u32>(field!(PacketInterface)) == LOOPBACK_INTERFACE;
    let table = if is_local { &LOCAL_ATTEMPTS } else { &ATTEMPTS };
    if tcp_flags & RST_OR_ACK != 0 || !completes_scan(table, &remote, local_port, call.now) {
        return None;
    }
    let ends =
        SocketEnds { local, remote, local_port, remote_port, family, protocol: protocol.into() };
    ring::send_fixed(
        Kind::PortScan,
        #[inline(always)]
        |record: &mut Record<Scan>| {
            record.head =
                Head { header: ring::header(Kind::PortScan, 0, call.now), ..Head::default() };
            record.payload = Scan { ends, tcp_flags: tcp_flags.into() };
        },
    );
    Some(())
}

//! Events about sockets, and the fields of a connection that other events have too.

use std::net::SocketAddr;

use agent_common::kind::Kind::{
    self, Accept, Bind, Connect, Dns, Exec, FileCreate, Listen, PortScan, Violation,
};
use agent_common::payloads::{self, AF_UNIX, SocketCall, SocketEnds};
use agent_common::typed;
use zerocopy::IntoBytes;

use crate::bytes::{Text, until_nul};
use crate::detail::Detail;
use crate::dns;
use crate::ends::Ends;
use crate::event::Event;
use crate::names::transport_name;
use crate::render::field::Getter::{Bytes, Flag, Id, Ip, MadeList, Number, Word};
use crate::render::field::{Field, member, of};
use crate::render::line::Line;
use crate::render::reader::{Decoded, Reader};
use crate::render::renderer::{no_words, renderers};

renderers! {
    Connect: ["network"] ["connection", "start"], decode_connect, describe_unix;
    Bind: ["network"] ["start"], decode_bind, describe_unix;
    Listen: ["network"] ["start"], decode_listen, no_words;
    Accept: ["network"] ["connection", "start"], decode_accept, no_words;
    Dns: ["network"] ["protocol"], decode_dns, describe_dns;
    RawSocket: ["network"] ["start"], decode_raw, describe_raw;
    PortScan: ["intrusion_detection"] ["info"], decode_scan, describe_scan;
}

#[rustfmt::skip]
pub static FIELDS: &[Field<Event>] = &[
    of(SOCKETS, "source.ip", Ip(|e| source(e).map(|end| end.ip()).filter(|ip| matches!(e.kind, Bind | Listen | Violation) || !ip.is_unspecified())), "The end that started the connection, or that is bound. An IPv4-mapped one is written as IPv4. `exec` and `file_create` have the connection that was open at the exec."),
    of(SOCKETS, "source.port", Number(|e| Some(source(e)?.port().into())), "Its port; the one that the kernel chose, if the caller left it open."),
    of(CONNECTED, "destination.ip", Ip(|e| Some(destination(e)?.ip())), "The other end. For `dns`, the server, if the process asked who answered."),
    of(CONNECTED, "destination.port", Number(|e| Some(destination(e)?.port().into())), "Its port."),
    of(&[Connect, Exec, FileCreate], "destination.domain", Bytes(|e| e.domain.as_deref()), "The name last resolved to that address in this network namespace, while `dns` events are on."),
    of(&[Connect, Violation], "destination.address", Bytes(unix_address), "A Unix socket's address as given, unresolved; for a policy, as its server bound it. An abstract one starts with `@`."),
    of(SOCKETS, "network.type", Word(network_type), "`ipv4`, `ipv6` or `unix`."),
    of(&[Exec, FileCreate], "network.direction", Word(|e| e.ends.and(e.actor.process.program.as_ref()).map(|it| if it.is_inbound { "ingress" } else { "egress" })), "`ingress` if the connection was accepted, else `egress`."),
    of(SOCKETS, "network.transport", Word(|e| transport_name(e.ends?.protocol)), "As in `tcp` and `udp`."),
    of(SOCKETS, "network.iana_number", Id(|e| Some(e.ends?.protocol & 0xff)), "The protocol's number."),
    of(&[PortScan], "network.tcp_flags", Number(|e| Some((e.payload::<typed::PortScan>()?.tcp_flags as u8).into())), "Of the last packet: 2 is a SYN."),
    of(&[Dns], "dns.id", Id(|e| Some(member!(e, Dns)?.id.into())), "The message's id."),
    of(&[Dns], "dns.type", Word(|_| Some("answer")), "Always `answer`: the event covers the question too."),
    of(&[Dns], "dns.op_code", Word(|e| Some(member!(e, Dns)?.op_code)), "As in `QUERY`."),
    of(&[Dns], "dns.question.name", Bytes(|e| Some(&member!(e, Dns)?.name)), "Without a final dot."),
    of(&[Dns], "dns.question.type", Word(|e| member!(e, Dns)?.question_type.as_deref()), "As in `AAAA`."),
    of(&[Dns], "dns.response_code", Word(|e| Some(member!(e, Dns)?.response_code)), "As in `NOERROR` and `NXDOMAIN`."),
    of(&[Dns], "dns.resolved_ip", MadeList(|e| member!(e, Dns).iter().flat_map(|answer| &answer.addresses).map(ToString::to_string).collect()), "The addresses in the answer."),
    of(&[Dns], "dns.is_partial", Flag(|e| member!(e, Dns).is_some_and(|answer| answer.is_partial)), "Only the question could be read: the rest was damaged, past 4 KiB, or in a later read."),
];

#[inline]
fn decode_connect(call: SocketCall, texts: &mut Reader) -> Option<Decoded> {
    socket_call(Connect, call, texts)
}

fn decode_bind(call: SocketCall, texts: &mut Reader) -> Option<Decoded> {
    socket_call(Bind, call, texts)
}

#[inline]
fn socket_call(kind: Kind, call: SocketCall, texts: &mut Reader) -> Option<Decoded> {
    if call.family == u32::from(AF_UNIX) {
        // An abstract name starts with a zero byte, and is shown with `@`, as other tools do.
        let address = match texts.borrowed_text()?.0 {
            [0, name @ ..] => [b"@", name].concat(),
            path => until_nul(path).to_vec(),
        };
        return Some(Detail::Unix { address }.into());
    }
    let mut address = Reader(call.address.as_bytes());
    let [_family, port] = address.fixed::<[u16; 2]>()?;
    let (ip4, ip6) = (address.fixed::<u32>()?, address.fixed()?);
    let ip = if call.family == u32::from(payloads::AF_INET) { [ip4.into(), 0] } else { ip6 };
    let given = Some(Ends::address(u16::try_from(call.family).ok()?, ip, port)?);
    let (source, destination) = if kind == Bind { (given, None) } else { (None, given) };
    Some(Decoded::between(Ends { protocol: call.protocol, source, destination }, Detail::None))
}

fn describe_unix(event: &Event, line: &mut Line) -> Option<()> {
    member!(event, Unix.address).map(|address| _ = line.say("unix").quote(address))
}

fn decode_listen(ends: SocketEnds, _: &mut Reader) -> Option<Decoded> {
    Some(Decoded::between(Ends { destination: None, ..Ends::outbound(&ends)? }, Detail::None))
}

fn decode_accept(accepted: payloads::Accepted, _: &mut Reader) -> Option<Decoded> {
    let ends = Some(Ends::inbound(&accepted.ends)?);
    Some(Decoded { ends, ..Decoded::returning(accepted.value as i32, Detail::None) })
}

fn decode_dns(ends: SocketEnds, texts: &mut Reader) -> Option<Decoded> {
    let answer = dns::parse(texts.borrowed_text()?.0, ends.protocol == libc::IPPROTO_TCP as u16)?;
    Some(Decoded::between(Ends::outbound(&ends)?, Detail::Dns(Box::new(answer))))
}

fn describe_dns(event: &Event, line: &mut Line) -> Option<()> {
    let answer = member!(event, Dns)?;
    line.quote(&answer.name).say(answer.question_type.as_deref().unwrap_or("-"));
    answer.addresses.iter().fold(line.say(answer.response_code), Line::say);
    Some(())
}

fn decode_scan(scan: payloads::Scan, _: &mut Reader) -> Option<Decoded> {
    Some(Decoded::between(Ends::inbound(&scan.ends)?, Detail::plain(scan, Text::default())))
}

fn describe_scan(_: &Event, line: &mut Line) -> Option<()> {
    line.say(payloads::SCAN_PORTS).say("closed ports, the last by");
    Some(())
}

/// The hook of a packet socket runs before the kernel's own checks.
fn decode_raw(socket: payloads::RawSocket, _: &mut Reader) -> Option<Decoded> {
    let detail = Detail::plain(socket, Text::default());
    let is_packet = i32::from(socket.family) == libc::AF_PACKET;
    Some(if is_packet { Decoded::without_result(detail) } else { detail.into() })
}

fn describe_raw(event: &Event, line: &mut Line) -> Option<()> {
    let socket = event.payload::<typed::RawSocket>()?;
    line.say("family").say(socket.family).say("protocol").say(socket.protocol);
    Some(())
}

fn source(event: &Event) -> Option<SocketAddr> {
    event.ends?.source
}

fn destination(event: &Event) -> Option<SocketAddr> {
    event.ends?.destination
}

fn unix_address(event: &Event) -> Option<&[u8]> {
    member!(event, Unix.address).map(Vec::as_slice).or_else(|| event.violation()?.unix_address())
}

fn network_type(event: &Event) -> Option<&str> {
    let of_ip =
        || Some(if destination(event).or(source(event))?.is_ipv4() { "ipv4" } else { "ipv6" });
    unix_address(event).map(|_| "unix").or_else(of_ip)
}

const SOCKETS: &[Kind] =
    &[Connect, Bind, Listen, Accept, Dns, PortScan, Exec, FileCreate, Violation];
const CONNECTED: &[Kind] = &[Connect, Accept, Dns, PortScan, Exec, FileCreate, Violation];

//! Resolves names by /etc/hosts and DNS. glibc's `getaddrinfo` would load NSS modules, which a
//! static binary can't do.

use std::fs;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use agent_base::messages::reason;
use hickory_resolver::config::{
    LookupIpStrategy, NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts,
};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::system_conf::parse_resolv_conf;
use hickory_resolver::{Hosts, Resolver};

use crate::destination::Address;

/// For each query. It is sent again a few times within this.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no such name")]
    NotFound,
    #[error("no name server answers")]
    NoAnswer,
    #[error("{}", reason(.0))]
    Runtime(io::Error),
}

/// Returns at least one address, IPv4 first. The system's files may change, so they are read for
/// each call, and nothing stays in memory between calls.
pub fn resolve(Address { host, port }: &Address) -> Result<Vec<SocketAddr>, Error> {
    if let Ok(ip) = host.parse() {
        return Ok(vec![SocketAddr::new(ip, *port)]);
    }
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let name = Name::from_str_relaxed(host).map_err(|_| Error::NotFound)?;
    // hickory by itself would try the search domains before the hosts file.
    let mut found = in_hosts(&read("/etc/hosts"), &name);
    if found.is_empty() {
        found = Dns::new(&read("/etc/resolv.conf")).look_up(&name)?;
    }
    Ok(found.into_iter().map(|ip| SocketAddr::new(ip, *port)).collect())
}

/// The addresses of a host, with port 0, for another crate's client.
pub fn resolve_host(host: &str) -> io::Result<Vec<SocketAddr>> {
    resolve(&Address { host: host.into(), port: 0 }).map_err(io::Error::other)
}

fn in_hosts(text: &str, name: &Name) -> Vec<IpAddr> {
    // A blocklist can have 100,000 lines, and hickory keeps about a kilobyte for each.
    let (host, mut hosts) = (name.to_ascii().to_ascii_lowercase(), Hosts::default());
    for line in text.lines() {
        if line.to_ascii_lowercase().contains(host.trim_end_matches('.')) {
            // It fails only on text that isn't UTF-8.
            let _ = hosts.read_hosts_conf(line.as_bytes());
        }
    }
    let listed = |kind| hosts.lookup_static_host(&Query::query(name.clone(), kind));
    let lookups = Vec::from_iter([RecordType::A, RecordType::AAAA].into_iter().filter_map(listed));
    lookups.iter().flat_map(|it| it.answers()).filter_map(|it| it.data.ip_addr()).collect()
}

struct Dns {
    servers: Vec<NameServerConfig>,
    search: Vec<Name>,
    options: ResolverOpts,
}

impl Dns {
    fn new(resolv_conf: &str) -> Self {
        let (config, mut options) = parse_resolv_conf(resolv_conf).unwrap_or_else(|_| {
            // resolv.conf(5) makes this host the name server if the file names none.
            let local = NameServerConfig::udp_and_tcp(Ipv4Addr::LOCALHOST.into());
            (ResolverConfig::from_name_servers(vec![local]), ResolverOpts::default())
        });
        (options.timeout, options.attempts, options.cache_size) = (TIMEOUT, 0, 0);
        options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        options.use_hosts_file = ResolveHosts::Never;
        let (_, search, servers) = config.into_parts();
        Self { servers, search, options }
    }

    /// Asks the servers in their order. Given all of them at once, hickory would either race them
    /// or spend its whole timeout on a first one that is down.
    fn look_up(&self, name: &Name) -> Result<Vec<IpAddr>, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let (runtime, mut error) = (runtime.map_err(Error::Runtime)?, Error::NoAnswer);
        for server in &self.servers {
            match runtime.block_on(self.ask(server, name)) {
                Ok(found) if !found.is_empty() => return Ok(found),
                Ok(_) | Err(NetError::Dns(_)) => error = Error::NotFound,
                Err(_) => {}
            }
        }
        Err(error)
    }

    async fn ask(&self, server: &NameServerConfig, name: &Name) -> Result<Vec<IpAddr>, NetError> {
        let config = ResolverConfig::from_parts(None, self.search.clone(), vec![server.clone()]);
        let builder = Resolver::builder_with_config(config, TokioRuntimeProvider::default());
        let resolver = builder.with_options(self.options.clone()).build()?;
        Ok(resolver.lookup_ip(name.clone()).await?.iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{Ipv6Addr, TcpListener, UdpSocket};
    use std::thread;

    use simple_dns::rdata::RData;
    use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

    use super::*;

    fn name(text: &str) -> Name {
        Name::from_str_relaxed(text).unwrap()
    }

    fn ips(texts: &[&str]) -> Vec<IpAddr> {
        texts.iter().map(|it| it.parse().unwrap()).collect()
    }

    fn answer(query: &[u8], is_tcp: bool) -> Vec<u8> {
        let mut reply = Packet::parse(query).unwrap().into_reply();
        let question = reply.questions[0].clone();
        let v4 = |last| Some(RData::A(Ipv4Addr::new(192, 0, 2, last).into()));
        let data = match (&*question.qname.to_string(), question.qtype == QTYPE::TYPE(TYPE::A)) {
            ("kafka.svc.test", true) => v4(1),
            ("kafka.svc.test", false) => Some(RData::AAAA(Ipv6Addr::LOCALHOST.into())),
            ("big.test", true) if is_tcp => v4(2),
            ("big.test", true) => {
                reply.set_flags(PacketFlag::TRUNCATION);
                None
            }
            ("my_logs.cluster.local", true) => v4(3),
            _ => {
                *reply.rcode_mut() = RCODE::NameError;
                None
            }
        };
        let record = |data| ResourceRecord::new(question.qname, CLASS::IN, 60, data);
        reply.answers.extend(data.map(record));
        reply.build_bytes_vec().unwrap()
    }

    /// Returns the port of a name server on loopback.
    fn start_server() -> u16 {
        let bind_both = || {
            let tcp = TcpListener::bind("127.0.0.1:0").ok()?;
            Some((UdpSocket::bind(tcp.local_addr().ok()?).ok()?, tcp))
        };
        let (udp, tcp) = (0..10).find_map(|_| bind_both()).unwrap();
        let port = udp.local_addr().unwrap().port();
        thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((length, peer)) = udp.recv_from(&mut query) {
                udp.send_to(&answer(&query[..length], false), peer).unwrap();
            }
        });
        thread::spawn(move || {
            let (mut stream, mut length) = (tcp.accept().unwrap().0, [0; 2]);
            while stream.read_exact(&mut length).is_ok() {
                let mut query = vec![0; u16::from_be_bytes(length).into()];
                stream.read_exact(&mut query).unwrap();
                let reply = answer(&query, true);
                let length = (reply.len() as u16).to_be_bytes();
                stream.write_all(&[&length, &reply[..]].concat()).unwrap();
            }
        });
        port
    }

    /// It asks these ports on loopback, and nothing else.
    fn dns(settings: &str, ports: &[u16]) -> Dns {
        let mut dns = Dns::new(&("nameserver 127.0.0.1\n".repeat(ports.len()) + settings));
        assert_eq!(dns.servers.len(), ports.len());
        for (server, &port) in dns.servers.iter_mut().zip(ports) {
            server.connections.iter_mut().for_each(|connection| connection.port = port);
        }
        dns
    }

    #[test]
    fn names_resolve_by_search_domains_and_over_tcp() {
        let settings = "# ours\nsearch ns.test svc.test cluster.local .\noptions rotate ndots:5\n";
        let dns = dns(settings, &[start_server()]);
        assert_eq!(dns.look_up(&name("kafka")).unwrap(), ips(&["192.0.2.1", "::1"]));
        assert_eq!(dns.look_up(&name("big.test")).unwrap(), ips(&["192.0.2.2"]));
        assert_eq!(dns.look_up(&name("my_logs")).unwrap(), ips(&["192.0.2.3"]));
        assert!(matches!(dns.look_up(&name("kafka.")), Err(Error::NotFound)));
    }

    #[test]
    fn the_next_server_is_asked_if_one_is_silent_and_localhost_needs_none() {
        let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
        let (port, kafka) = (silent.local_addr().unwrap().port(), name("kafka.svc.test"));
        let found = dns("", &[port, start_server()]).look_up(&kafka);
        assert_eq!(found.unwrap(), ips(&["192.0.2.1", "::1"]));
        assert!(matches!(dns("", &[port]).look_up(&kafka), Err(Error::NoAnswer)));
        let found = dns("", &[port]).look_up(&name("localhost"));
        assert_eq!(found.unwrap(), ips(&["127.0.0.1", "::1"]));
    }

    #[test]
    fn the_hosts_file_matches_whole_names_in_any_case() {
        let hosts = "192.0.2.3 logs Logs.test my_logs # old\n\n# 192.0.2.4 old\n192.0.2.5 older\n";
        assert_eq!(in_hosts(hosts, &name("logs.test.")), ips(&["192.0.2.3"]));
        assert_eq!(in_hosts(hosts, &name("My_logs")), ips(&["192.0.2.3"]));
        assert_eq!(in_hosts(hosts, &name("old")), ips(&[]));
    }

    #[test]
    fn bad_name_servers_are_skipped_and_this_host_is_the_default() {
        let servers = |text| Vec::from_iter(Dns::new(text).servers.iter().map(|it| it.ip));
        assert_eq!(servers("nameserver ::1\nnameserver x"), ips(&["::1"]));
        assert_eq!(servers(""), ips(&["127.0.0.1"]));
    }
}

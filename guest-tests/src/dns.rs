//! DNS. The test plays the server too, on the guest's own loopback.

use std::io::{IoSliceMut, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process;

use serde_json::json;

use crate::support::*;

crate::tests! {
    sharing an agent: [
        an_answer_over_udp_is_one_event_however_it_is_read,
        an_answer_over_tcp_is_one_event_however_it_is_read,
        a_later_connection_carries_the_name,
    ]
    alone: [
        a_malformed_answer_is_counted_and_skipped in NO_LSM,
    ]
}

const NXDOMAIN: u8 = 3;

/// Asks for the A record of a name, which is `NAME.test` if it has no dot.
fn question(name: &str) -> Vec<u8> {
    let labels = name.split('.').chain((!name.contains('.')).then_some("test"));
    let name: Vec<u8> =
        labels.flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat()).collect();
    [b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0".as_slice(), &name, b"\0\0\x01\0\x01"].concat()
}

pub fn answer(label: &str, address: Option<[u8; 4]>) -> Vec<u8> {
    let mut message = question(label);
    (message[2], message[3], message[7]) =
        (0x81, 0x80 | if address.is_some() { 0 } else { NXDOMAIN }, address.is_some().into());
    message.extend(address.iter().flat_map(|address| {
        [b"\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04".as_slice(), address].concat()
    }));
    message
}

/// Has `client` ask the server at `ip`, which replies with `reply`.
fn ask(client: &UdpSocket, ip: &str, reply: &[u8]) {
    let server = UdpSocket::bind((ip, 53)).unwrap();
    client.send_to(&question("any"), (ip, 53)).unwrap();
    let (_, asker) = server.recv_from(&mut [0; 512]).unwrap();
    server.send_to(reply, asker).unwrap();
}

fn an_answer_over_udp_is_one_event_however_it_is_read() {
    for ip in ["127.0.0.53", "::1"] {
        let (events, ports) = events_of(|| {
            let [connected, unconnected, incurious] =
                [(); 3].map(|()| UdpSocket::bind((ip, 0)).unwrap());
            let buffer = &mut [0; 512];
            connected.connect((ip, 53)).unwrap();
            ask(&connected, ip, &answer("connected", Some([192, 0, 2, 1])));
            connected.peek(buffer).and_then(|_| connected.recv(buffer)).unwrap();
            ask(&unconnected, ip, &answer("missing", None));
            unconnected.recv_from(buffer).unwrap();
            ask(&incurious, ip, &answer("incurious", Some([192, 0, 2, 3])));
            incurious.recv(buffer).unwrap();
            // The same bytes from another port aren't DNS.
            incurious
                .send_to(&answer("impostor", None), unconnected.local_addr().unwrap())
                .unwrap();
            unconnected.recv_from(buffer).unwrap();
            [connected, unconnected].map(|socket| socket.local_addr().unwrap().port())
        });
        let answers = events.of(process::id(), "dns");
        assert_eq!(
            answers.column("dns.question.name"),
            ["connected.test", "missing.test", "incurious.test"]
        );
        answers[0].has(json!({
            "dns": {
                "id": "4660", "type": "answer", "op_code": "QUERY", "question": { "name": "connected.test", "type": "A" },
                "response_code": "NOERROR", "resolved_ip": ["192.0.2.1"],
            },
            "source": { "ip": ip, "port": ports[0] }, "destination": { "ip": ip, "port": 53 }, "network.transport": "udp",
        }));
        answers[1].has(json!({ "dns.response_code": "NXDOMAIN", "dns.resolved_ip": null, "source.port": ports[1], "destination": { "ip": ip, "port": 53 } }));
        answers[2].has(json!({ "dns.resolved_ip": ["192.0.2.3"], "destination": null }));
    }
}

fn an_answer_over_tcp_is_one_event_however_it_is_read() {
    for ip in ["127.0.0.54", "::1"] {
        let (events, ()) = events_of(|| {
            let listener = TcpListener::bind((ip, 53)).unwrap();
            let mut client = TcpStream::connect((ip, 53)).unwrap();
            let mut server = listener.accept().unwrap().0;
            let (length, message) = (&mut [0; 2], &mut [0; 512]);
            let mut reply = |label| {
                let answer = answer(label, Some([192, 0, 2, 4]));
                server.write_all(&[&[0, answer.len() as u8], &answer[..]].concat()).unwrap();
            };
            reply("whole");
            assert!(client.read(message).unwrap() > 12);
            reply("parted");
            assert!(client.read_exact(length).and_then(|()| client.read(message)).unwrap() > 12);
            reply("vectored");
            assert!(
                client
                    .read_vectored(&mut [IoSliceMut::new(length), IoSliceMut::new(message)])
                    .unwrap()
                    > 12
            );
        });
        let answers = events.of(process::id(), "dns");
        assert_eq!(
            answers.column("dns.question.name"),
            ["whole.test", "parted.test", "vectored.test"]
        );
        for event in answers.iter() {
            event.has(json!({ "dns.resolved_ip": ["192.0.2.4"], "network.transport": "tcp", "destination": { "ip": ip, "port": 53 } }));
        }
    }
}

/// Reads the reply from a server of this process's own.
pub fn resolve(reply: &[u8]) {
    let client = UdpSocket::bind("127.0.0.1:0").unwrap();
    ask(&client, "127.0.0.53", reply);
    client.recv_from(&mut [0; 512]).unwrap();
}

fn a_later_connection_carries_the_name() {
    let (events, pid) = events_of(|| {
        resolve(&answer("shop", Some([127, 0, 0, 88])));
        in_child(|| {
            ["127.0.0.88:1", "127.0.0.89:1"]
                .into_iter()
                .for_each(|address| drop(TcpStream::connect(address)))
        })
    });
    assert_eq!(
        events.of(pid, "connect").column("destination.domain"),
        [json!("shop.test"), json!(null)]
    );
}

fn a_malformed_answer_is_counted_and_skipped() {
    let mut agent = Agent::start(&["--events", "dns"]);
    resolve(b"\0\0\x80\0\0\x01\0\0\0\0\0\0\xc0\x0c\0\x01\0\x01");
    resolve(&answer("after", None));
    assert_eq!(agent.events().column("dns.question.name"), ["after.test"]);
    agent
        .status()
        .row("events", "event", "dns")
        .has(json!({ "produced": 2, "delivered": 1, "dropped_by.malformed": 1 }));
}

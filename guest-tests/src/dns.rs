//! DNS. The test plays the server too, on the guest's own loopback.

use std::io::{IoSliceMut, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::{fs, process};

use io_uring::types::Fd;
use io_uring::{IoUring, opcode};
use rustix::net::RecvFlags;
use serde_json::json;

use crate::identity::reuse;
use crate::support::*;

crate::tests! {
    sharing an agent: [
        an_answer_over_udp_is_one_event_however_it_is_read,
        an_answer_over_tcp_is_one_event_however_it_is_read,
        an_answer_is_gathered_from_any_buffers,
        answers_arrive_for_threads_whose_ids_share_a_slot,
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
pub fn ask(client: &UdpSocket, ip: &str, reply: &[u8]) {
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
            reply("first");
            reply("second");
            let both =
                4 + answer("first", Some([0; 4])).len() + answer("second", Some([0; 4])).len();
            wait_for("both", || (client.peek(message).unwrap() == both).then_some(()));
            client.read_exact(&mut message[..both]).unwrap();
            reply("piecemeal");
            for size in [1, 1, 12, 512] {
                assert!(client.read(&mut message[..size]).unwrap() > 0);
            }
        });
        let answers = events.of(process::id(), "dns");
        assert_eq!(
            answers.column("dns.question.name"),
            ["whole", "parted", "vectored", "first", "second", "piecemeal"]
                .map(|it| format!("{it}.test"))
        );
        for event in answers.iter() {
            event.has(json!({ "dns.resolved_ip": ["192.0.2.4"], "network.transport": "tcp", "destination": { "ip": ip, "port": 53 } }));
        }
    }
}

/// Calls `read` with adjacent buffers of these sizes, which lie in memory from the last to the first.
fn with_buffers(sizes: &[usize], read: impl FnOnce(&mut [libc::iovec]) -> i64) {
    let mut memory = vec![0u8; sizes.iter().sum()];
    let mut end = memory.len();
    let buffer = |&iov_len: &usize| {
        end -= iov_len;
        libc::iovec { iov_base: memory[end..].as_mut_ptr().cast(), iov_len }
    };
    assert!(read(&mut sizes.iter().map(buffer).collect::<Vec<_>>()) > 0);
}

fn header_for(buffers: &mut [libc::iovec]) -> libc::msghdr {
    // SAFETY: it is all integers and pointers.
    let empty: libc::msghdr = unsafe { std::mem::zeroed() };
    libc::msghdr { msg_iov: buffers.as_mut_ptr(), msg_iovlen: buffers.len(), ..empty }
}

fn readv(socket: &UdpSocket, sizes: &[usize]) {
    // SAFETY: the buffers are ours.
    with_buffers(sizes, |all| unsafe {
        libc::readv(socket.as_raw_fd(), all.as_ptr(), all.len() as i32) as i64
    });
}

fn complete(mut ring: IoUring, operation: io_uring::squeue::Entry) -> i64 {
    // SAFETY: what it points to outlives the wait.
    unsafe { ring.submission().push(&operation) }.unwrap();
    ring.submit_and_wait(1).unwrap();
    let completion = ring.completion().next().unwrap();
    completion.result().into()
}

/// The name that is asked for, and how the answer is read.
type Way = (&'static str, fn(&UdpSocket));

const WAYS: &[Way] = &[
    ("header", |socket| readv(socket, &[12, 500])),
    ("empty", |socket| readv(socket, &[0, 0, 3, 0, 20, 500, 0])),
    ("bytes", |socket| readv(socket, &[1; 200])),
    ("recvmmsg", |socket| {
        with_buffers(&[5, 500], |buffers| {
            let mut one = libc::mmsghdr { msg_hdr: header_for(buffers), msg_len: 0 };
            // SAFETY: the buffers are ours.
            unsafe {
                libc::recvmmsg(socket.as_raw_fd(), &mut one, 1, 0, std::ptr::null_mut()).into()
            }
        })
    }),
    ("peeked", |socket| _ = socket.peek(&mut [0; 512]).unwrap()),
    ("sized", |socket| {
        let flags = RecvFlags::PEEK | RecvFlags::TRUNC;
        let (_, length) = rustix::net::recv(socket, &mut [0u8; 14], flags).unwrap();
        rustix::net::recv(socket, &mut vec![0; length][..], RecvFlags::TRUNC).unwrap();
    }),
    ("uring", |socket| {
        with_buffers(&[12, 500], |buffers| {
            let mut header = header_for(buffers);
            let receive = opcode::RecvMsg::new(Fd(socket.as_raw_fd()), &mut header);
            complete(IoUring::new(1).unwrap(), receive.build())
        })
    }),
    ("legacy", |socket| {
        in_child(|| {
            // SAFETY: this child has no other use for the descriptor that the program reads.
            ok(unsafe { libc::dup2(socket.as_raw_fd(), 99) });
            std::env::set_current_dir(scratch()).unwrap();
            exec("/opt/bin/legacy", &["legacy", "/bin/true"]);
        });
    }),
];

fn an_answer_is_gathered_from_any_buffers() {
    let answered = |name, is_connected| {
        let client = UdpSocket::bind("127.0.0.1:0").unwrap();
        if is_connected {
            client.connect("127.0.0.53:53").unwrap();
        }
        ask(&client, "127.0.0.53", &answer(name, Some([192, 0, 2, 5])));
        client
    };
    for is_connected in [true, false] {
        let (events, ()) =
            events_of(|| WAYS.iter().for_each(|(name, read)| read(&answered(name, is_connected))));
        let answers = events.action("dns").with("dns.resolved_ip", json!(["192.0.2.5"]));
        let names: Vec<_> = WAYS.iter().map(|(name, _)| format!("{name}.test")).collect();
        assert_eq!(answers.column("dns.question.name"), names);
    }

    // With `MSG_TRUNC`, what lies behind a short buffer is no part of the answer.
    let (events, ()) = events_of(|| {
        let mut buffer = answer("cut", Some([192, 0, 2, 66]));
        let short = buffer.len() - 4;
        rustix::net::recv(answered("cut", true), &mut buffer[..short], RecvFlags::TRUNC).unwrap();
    });
    events
        .one(process::id(), "dns")
        .has(json!({ "dns.question.name": "cut.test", "dns.resolved_ip": null }));

    // Later kernels don't tell which request a registered buffer is of.
    if rustix::system::uname().release().to_bytes().starts_with(b"6.") {
        let (events, ()) = events_of(|| {
            with_buffers(&[512], |buffers| {
                let (ring, socket) = (IoUring::new(1).unwrap(), answered("fixed", true));
                // SAFETY: the buffer outlives the ring.
                unsafe { ring.submitter().register_buffers(buffers) }.unwrap();
                let place = buffers[0].iov_base.cast();
                complete(
                    ring,
                    opcode::ReadFixed::new(Fd(socket.as_raw_fd()), place, 512, 0).build(),
                )
            })
        });
        events.one(process::id(), "dns").has(json!({ "dns.question.name": "fixed.test" }));
    }
}

fn answers_arrive_for_threads_whose_ids_share_a_slot() {
    const PIDS: [u32; 3] = [12_000, 12_000 + 8192, 12_000 + 2 * 8192];
    let (events, ()) = events_of(|| {
        let clients = PIDS.map(|pid| {
            let client = UdpSocket::bind("127.0.0.1:0").unwrap();
            reuse(pid);
            let child = fork(|| {
                client.connect("127.0.0.53:53").unwrap();
                client.recv(&mut [0; 512]).unwrap();
            });
            let receiving = format!("{} ", libc::SYS_recvfrom);
            let call = || fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
            wait_for("it to wait", || call().starts_with(&receiving).then_some(()));
            (child, client)
        });
        for (child, client) in clients {
            ask(&client, "127.0.0.53", &answer(&format!("n{}", child.pid), None));
            child.succeeds();
        }
    });
    for pid in PIDS {
        events.one(pid, "connect").has(json!({ "event.outcome": "success" }));
        events.one(pid, "dns").has(json!({ "dns.question.name": format!("n{pid}.test") }));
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

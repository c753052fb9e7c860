//! Works out which standard streams lead to a connection.
//!
//! The other end of a pipe, a socket pair or a pseudo-terminal is taken to be with the program that
//! has it as a standard stream too, or else with the nearest ancestor that didn't inherit it. The
//! programs of a pipeline start and connect in any order, so a lead may be found after an exec.

use std::net::SocketAddr;
use std::rc::{Rc, Weak};

use agent_base::clock::SECOND_NS;
use agent_base::recent::Recent;
use agent_common::records::ProcessKey;

use crate::detail::Stream;
use crate::lead::{Contact, Lead, Leads, Via};
use crate::process::{Actor, Process};

/// The kernel looks only at an ancestor's first descriptors. One that connects within this time of
/// the exec counts as holding a connection too.
const NEAR_NS: u64 = 10 * SECOND_NS;
const MAX_PIPELINE: usize = 8;
const INPUT: usize = 0;
const OUTPUT: usize = 1;

/// Both lists are by side: its reader's, and its writer's.
#[derive(Default)]
struct Pipe {
    programs: [Weak<Process>; 2],
    leads: Leads,
}

/// A child whose streams its parent has set up.
struct Child {
    parent: ProcessKey,
    process: Weak<Process>,
    vias: [Option<Via>; 2],
    time_ns: u64,
}

#[derive(Default)]
pub struct Streams {
    pipes: Recent<Pipe>,
    /// The latest of each parent, by its pid.
    children: Recent<Child>,
    /// The running programs that have got a lead, for the caller to take.
    pub joined: Vec<(Rc<Process>, Leads)>,
}

fn via_of(stream: &Stream) -> Option<Via> {
    let is_pty = || stream.path.as_ref().is_some_and(|it| it.bytes.starts_with(b"/dev/pts/"));
    match stream.open.mode as u32 & libc::S_IFMT {
        libc::S_IFIFO => Some(Via::Pipe),
        libc::S_IFSOCK => Some(Via::SocketPair),
        libc::S_IFCHR if is_pty() => Some(Via::Pty),
        _ => None,
    }
}

/// The values of [`Program::channels`](crate::process::Program::channels).
pub fn channels(streams: &[Stream; 2]) -> [u64; 2] {
    streams.each_ref().map(|stream| via_of(stream).map_or(0, |_| stream.open.inode))
}

fn channel(process: &Process, side: usize) -> u64 {
    process.program.as_ref().map_or(0, |program| program.channels[side])
}

/// The lead of a stream that is itself a connected socket.
fn direct(process: &Rc<Process>, side: usize) -> Option<Lead> {
    let program = process.program.as_ref()?;
    let (pid, descriptor) = program.socket_holder?;
    let is_it = pid == process.key.pid
        && program.channels.get(descriptor as usize) == Some(&program.channels[side]);
    is_it.then(|| Lead { via: Via::Socket, holder: process.clone(), remote: program.remote() })
}

/// The lead of a stream that an ancestor with a connection has set up.
fn through_ancestor(actor: &Actor, side: usize, via: Via, time_ns: u64) -> Option<Lead> {
    let program = actor.process.program.as_ref()?;
    let first =
        actor.ancestors.iter().position(|it| channel(it, side) != program.channels[side])?;
    let program_of = |it: &Process| it.program.as_ref().map(Rc::as_ptr);
    // It may have forked before it started the program. Init holds the sockets of many services.
    let makers = actor.ancestors[first..]
        .iter()
        .take_while(|it| program_of(it) == program_of(&actor.ancestors[first]));
    makers.filter(|maker| maker.key.pid != 1).find_map(|maker| {
        let is_holder = program.socket_holder.is_some_and(|it| it.0 == maker.key.pid);
        let recent = maker.contact.get().filter(|it| time_ns.abs_diff(it.time_ns) < NEAR_NS);
        let remote = is_holder.then(|| program.remote()).or(recent.map(|it| it.remote))?;
        Some(Lead { via, holder: maker.clone(), remote })
    })
}

impl Streams {
    /// Returns where a new program's streams lead.
    pub fn exec(&mut self, actor: &Actor, streams: &[Stream; 2], time_ns: u64) -> Leads {
        let (process, mut leads) = (&actor.process, Leads::default());
        let mut of_parent = [None; 2];
        for side in [INPUT, OUTPUT] {
            let Some(via) = via_of(&streams[side]) else { continue };
            let key = channel(process, side);
            let is_inherited = actor.parent().is_some_and(|it| channel(it, side) == key);
            let pipe = if via == Via::Pipe { self.pipe(key) } else { None };
            let (mut lead, mut has_peer) = (direct(process, side), false);
            if let Some(pipe) = pipe {
                pipe.programs[side] = Rc::downgrade(process);
                (lead, has_peer) =
                    (pipe.leads[side].clone(), pipe.programs[1 - side].strong_count() > 0);
            }
            match &lead {
                Some(Lead { via: Via::Socket, remote, .. }) => {
                    process.contact.set(Some(Contact { remote: *remote, time_ns }));
                }
                Some(_) if side == INPUT && !is_inherited => process.is_fed.set(true),
                _ => {}
            }
            if lead.is_none() && !has_peer {
                lead = through_ancestor(actor, side, via, time_ns);
                of_parent[side] = (!is_inherited).then_some(via);
            }
            leads[side] = lead;
        }
        for (side, lead) in leads.iter().enumerate() {
            if let Some(lead @ Lead { via: Via::Socket | Via::Pipeline, .. }) = lead {
                self.spread(process, side, lead);
            }
        }
        if let Some(parent) =
            actor.parent().filter(|_| of_parent[INPUT].is_some() && leads[INPUT].is_none())
        {
            let child = Child {
                parent: parent.key,
                process: Rc::downgrade(process),
                vias: of_parent,
                time_ns,
            };
            self.children.insert(parent.key.pid.into(), child, size_of::<Process>());
        }
        leads
    }

    fn pipe(&mut self, key: u64) -> Option<&mut Pipe> {
        if self.pipes.get(key).is_none() {
            // A weak reference keeps the memory of the process itself.
            self.pipes.insert(key, Pipe::default(), size_of::<Pipe>() + 2 * size_of::<Process>());
        }
        self.pipes.get_mut(key)
    }

    /// Notes that the process connects, or without `remote` that it listens.
    #[inline]
    pub fn contact(&mut self, process: &Rc<Process>, remote: Option<SocketAddr>, time_ns: u64) {
        if process.contact.replace(Some(Contact { remote, time_ns })).is_none() {
            self.first_contact(process, remote, time_ns);
        }
    }

    #[cold]
    fn first_contact(&mut self, process: &Rc<Process>, remote: Option<SocketAddr>, time_ns: u64) {
        let lead = |via| Lead { via, holder: process.clone(), remote };
        [INPUT, OUTPUT]
            .into_iter()
            .for_each(|side| self.spread(process, side, &lead(Via::Pipeline)));
        let child = self.children.get(process.key.pid.into());
        let is_recent =
            |it: &&Child| it.parent == process.key && time_ns.abs_diff(it.time_ns) < NEAR_NS;
        if let Some(child) = child.filter(is_recent)
            && let Some(running) = child.process.upgrade()
        {
            self.joined.push((running, child.vias.map(|via| via.map(lead))));
        }
    }

    /// Passes a lead on from `process` along its pipeline: for `INPUT`, to the programs that read
    /// what it writes, and for `OUTPUT`, to those that write what it reads.
    fn spread(&mut self, process: &Process, side: usize, lead: &Lead) {
        let mut key = channel(process, 1 - side);
        for _ in 0..MAX_PIPELINE {
            let Some(pipe) = self.pipes.get_mut(key).filter(|it| it.leads[side].is_none()) else {
                return;
            };
            pipe.leads[side] = Some(Lead { via: Via::Pipeline, ..lead.clone() });
            let Some(next) = pipe.programs[side].upgrade().filter(|it| it.key != lead.holder.key)
            else {
                return;
            };
            next.is_fed.set(next.is_fed.get() || side == INPUT);
            key = channel(&next, 1 - side);
            let leads = [INPUT, OUTPUT]
                .map(|side| self.pipes.get(channel(&next, side))?.leads[side].clone());
            self.joined.push((next, leads));
        }
    }
}

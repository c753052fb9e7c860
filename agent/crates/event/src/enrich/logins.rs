//! Tells where logins begin and end, from the execs and exits below the services that make them.

use std::net::SocketAddr;
use std::rc::Rc;

use agent_common::records::{Context, ProcessKey, UNSET_ID};
use foldhash::HashMap;
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use super::users::Users;
use crate::bytes::until_nul;
use crate::login::{Login, LoginService};
use crate::process::{Actor, Args, Process, shows_name};

const ID_BYTES: usize = 8;

/// What is known of a process that serves one connection or one console.
#[derive(Default)]
struct Served {
    leader: ProcessKey,
    /// For an OpenSSH connection whose start was seen: its client, and its audit session then.
    start: Option<(SocketAddr, u32)>,
    is_authenticated: bool,
    login: Option<Rc<Login>>,
}

#[derive(Default)]
pub struct Logins {
    /// By the leader's pid.
    served: HashMap<u32, Served>,
    boot_id: String,
}

/// A process that is about to enter the process table.
pub struct Newcomer<'a> {
    pub process: &'a mut Process,
    pub ancestors: &'a [Rc<Process>],
    pub context: &'a Context,
    pub users: &'a Users,
}

/// The client of a connection that the process itself holds.
fn own_client(process: &Process) -> Option<SocketAddr> {
    let program = process.program.as_ref()?;
    program.remote().filter(|_| program.socket_holder.is_some_and(|it| it.0 == process.key.pid))
}

/// The service's first process for this connection, or else the parent. BusyBox's `login` doesn't
/// fork, and so has none.
fn leader_among(ancestors: &[Rc<Process>]) -> Option<&Rc<Process>> {
    let serving = &ancestors[..ancestors.iter().take_while(|it| it.service().is_some()).count()];
    serving.iter().rfind(|it| own_client(it).is_some()).or(serving.first())
}

/// From `SSH_CONNECTION=CLIENT PORT SERVER PORT`, which the server sets after the client's variables.
fn client_in(variables: &Args) -> Option<SocketAddr> {
    let value = variables.iter().find_map(|it| it.strip_prefix(b"SSH_CONNECTION="))?;
    let mut words = str::from_utf8(value).ok()?.split(' ');
    let ip: std::net::IpAddr = words.next()?.split('%').next()?.parse().ok()?;
    Some(SocketAddr::new(ip.to_canonical(), words.next()?.parse().ok()?))
}

impl Logins {
    pub fn new(boot_id: &str) -> Self {
        Self { boot_id: boot_id.into(), served: HashMap::default() }
    }

    fn get(&mut self, leader: ProcessKey) -> Option<&mut Served> {
        self.served.get_mut(&leader.pid).filter(|it| it.leader.start_ns == leader.start_ns)
    }

    /// `before` is the service that the process ran until this exec. Returns whether a login begins.
    #[cold]
    pub fn exec(&mut self, new: Newcomer, before: Option<LoginService>, variables: &Args) -> bool {
        let (key, Context { uid, login_uid, session_id, .. }) = (new.process.key, *new.context);
        if let Some(service) = new.process.service() {
            if let Some(client) = own_client(new.process) {
                // A server that someone has started by hand doesn't act for that person.
                new.process.login = None;
                let start = (service == LoginService::OpenSsh).then_some((client, session_id));
                self.served.insert(key.pid, Served { leader: key, start, ..Served::default() });
            }
            return false;
        }
        let leader = leader_among(new.ancestors).map_or(key, |it| it.key);
        let source = match before {
            None => return false,
            Some(LoginService::Console) => {
                let args = new.process.program.as_ref().map(|it| &it.args.text.bytes);
                let is_users = login_uid == uid || args.is_some_and(|it| it.starts_with(b"-"));
                if !is_users || new.process.login.is_some() {
                    return false;
                }
                None
            }
            Some(LoginService::OpenSsh | LoginService::Ssh) => {
                let Some(client) = client_in(variables) else { return false };
                let known = self.get(leader).and_then(|it| Some((it.start?, it.is_authenticated)));
                // PAM gives its helpers that variable too, and runs them as root.
                let is_helper = known.is_some_and(|((_, first_session), is_authenticated)| {
                    let is_anothers =
                        session_id != first_session && ![0, UNSET_ID].contains(&login_uid);
                    uid == 0 && (!is_authenticated || is_anothers)
                });
                if is_helper {
                    return false;
                }
                Some(client)
            }
        };
        self.begin(new, leader, uid, source)
    }

    /// For a process that is older than the agent. `by_audit_session` finds the login of one whose
    /// parent has gone.
    pub fn adopt(&mut self, new: Newcomer, by_audit_session: &mut HashMap<u32, Rc<Login>>) {
        let (process, session) = (&mut *new.process, new.context.session_id);
        if process.service().is_some() {
            process.login.take_if(|_| process.program.as_ref().is_some_and(|it| it.is_inbound));
        } else if let Some(leader) = leader_among(new.ancestors) {
            let source = own_client(leader);
            // The session's first process may have become `sudo` since.
            let uid = process.parent_uid.filter(|&it| it != 0).unwrap_or(new.context.uid);
            let is_console = leader.service() == Some(LoginService::Console);
            let is_users = new.context.terminal.major != 0 || new.context.login_uid == uid;
            if source.is_some() || (is_console && is_users && process.login.is_none()) {
                self.begin(Newcomer { process, ..new }, leader.key, uid, source);
            }
        } else if process.login.is_none() {
            process.login = by_audit_session.get(&session).cloned();
        }
        if let Some(login) = process.login.clone().filter(|_| session != UNSET_ID) {
            by_audit_session.entry(session).or_insert(login);
        }
    }

    /// Returns false for a further session of a connection, which shares the first one's id.
    fn begin(
        &mut self,
        Newcomer { process, context, users, .. }: Newcomer,
        leader: ProcessKey,
        uid: u32,
        source: Option<SocketAddr>,
    ) -> bool {
        let is_contained = process.has_own_namespaces(context);
        let login = Rc::new(Login {
            uid: Some(uid),
            user: users.name(uid).filter(|name| shows_name(is_contained, uid, name)),
            tty: until_nul(context.terminal.name.as_bytes()).into(),
            ..self.attempt(leader, source)
        });
        process.login = Some(login.clone());
        let known = self.get(leader).and_then(|it| it.login.as_ref());
        let is_first = known.is_none_or(|it| it.id != login.id);
        if is_first {
            let start = self.get(leader).and_then(|it| it.start);
            let served = Served { leader, start, is_authenticated: true, login: Some(login) };
            self.served.insert(leader.pid, served);
        }
        is_first
    }

    fn attempt(&self, leader: ProcessKey, source: Option<SocketAddr>) -> Login {
        let ProcessKey { pid, start_ns, .. } = leader;
        let port = source.map_or(0, |it| it.port());
        let digest = Sha256::digest(format!("{} {pid} {start_ns} {port}", self.boot_id));
        let id = const_hex::encode(&digest[..ID_BYTES]);
        Login { id, leader, uid: None, user: None, source, tty: Vec::new() }
    }

    /// Returns the login that ends with this exit, or the attempt that has failed.
    #[inline]
    pub fn exit(&mut self, actor: &Actor, status: u64) -> Option<Rc<Login>> {
        let process = &actor.process;
        let leads = process.login.as_ref().is_some_and(|it| it.leader.pid == process.key.pid);
        let is_near = process.service().or(actor.parent().and_then(Process::service)).is_some();
        if leads || is_near { self.exit_near_service(actor, status) } else { None }
    }

    fn exit_near_service(&mut self, actor: &Actor, status: u64) -> Option<Rc<Login>> {
        // OpenSSH talks to a stranger in an unprivileged child, which succeeds only if the stranger does.
        if let Some(served) = actor.parent().and_then(|parent| self.get(parent.key)) {
            served.is_authenticated |= status == 0 && actor.context.uid != 0;
        }
        self.get(actor.process.key)?;
        let served = self.served.remove(&actor.process.key.pid)?;
        let failed = served.start.filter(|_| !served.is_authenticated);
        served.login.or_else(|| Some(self.attempt(served.leader, Some(failed?.0)).into()))
    }

    /// Forgets the leaders whose exits were lost.
    pub fn keep(&mut self, is_running: impl Fn(ProcessKey) -> bool) {
        self.served.retain(|_, it| is_running(it.leader));
    }
}

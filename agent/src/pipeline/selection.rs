//! Decides which events go on to the rules and the sinks, and counts those that don't.

use agent_common::kind::{Kind, Kinds};
use agent_common::records::flag;
use agent_event::watch::Watches;
use agent_event::{Event, Outcome};

/// Corrections to the kernel's count of the events of one kind.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// Never asked for: the agent's own, its canary's, kernel threads' exits, and paths that only
    /// a rule or the kernel's rough filter took for a match.
    pub withheld: u64,
    /// Execs and exits, which reach the agent even for an allowlisted process.
    pub allowlisted: u64,
    /// Routine ones, which only the rules have seen.
    pub routine: u64,
    /// Found by the agent, not by a hook.
    pub made: u64,
}

pub struct Selection {
    /// The events that are written. The rules may need others.
    pub reported: Kinds,
    /// Those of them whose routine events aren't.
    pub thinned: Kinds,
    pub watches: Watches,
    /// The agent's pid as the hooks see it.
    pub own_pid: u32,
    /// The pid of the command of `agent run -- COMMAND`. It is the agent's child too, and must not be
    /// taken for the canary during a reload's self-test.
    command_pid: Option<u32>,
    /// While the self-test runs: the kind and outcome of each event of the agent's other children.
    pub canary_events: Option<Vec<(Kind, Outcome)>>,
    /// The exec of the last of those children.
    pub own_exec: Option<Event>,
    /// The violations that the self-test of the policies has caused.
    pub own_violations: u64,
    /// By kind.
    pub counts: [Counts; Kind::COUNT],
    /// Whether a module was loaded since this was last cleared, which calls for a rootkit check.
    pub saw_module_load: bool,
}

impl Selection {
    pub fn new(reported: Kinds, watches: Watches) -> Self {
        Self {
            reported,
            thinned: Kinds::default(),
            watches,
            own_pid: 0,
            command_pid: None,
            canary_events: None,
            own_exec: None,
            own_violations: 0,
            counts: [Counts::default(); Kind::COUNT],
            saw_module_load: false,
        }
    }

    /// False for the agent's own events, for allowlisted ones, and for those that nothing needs.
    #[inline]
    pub fn admits(&mut self, event: &Event, needed_by_rules: Kinds) -> bool {
        let is_own = self.is_own(event);
        self.own_violations += u64::from(is_own && event.kind == Kind::Violation);
        self.saw_module_load |= event.kind == Kind::ModuleLoad;
        let counts = &mut self.counts[event.kind as usize];
        if is_own || event.flags & flag::KERNEL_THREAD != 0 {
            counts.withheld += 1;
            false
        } else if event.flags & flag::ALLOWLISTED != 0 {
            counts.allowlisted += 1;
            false
        } else {
            self.reported.union(needed_by_rules).contains(event.kind)
                || event.kind.is_only_an_alert()
        }
    }

    /// Whether an admitted event gets a line of its own, and isn't only for the rules.
    #[inline]
    pub fn reports(&mut self, event: &Event) -> bool {
        let is_reported = self.reported.contains(event.kind) && self.watches.admit(event);
        let is_routine = is_reported && self.thinned.contains(event.kind) && event.is_routine();
        let counts = &mut self.counts[event.kind as usize];
        counts.withheld += u64::from(!is_reported);
        counts.routine += u64::from(is_routine);
        is_reported && !is_routine
    }

    /// Whether it is of the agent or of its canary, whose events are noted for the self-test.
    #[inline]
    fn is_own(&mut self, event: &Event) -> bool {
        let is_own_child =
            || event.actor.parent().is_some_and(|parent| parent.key.pid == self.own_pid);
        let pid = event.actor.process.key.pid;
        if event.kind == Kind::Exec && self.canary_events.is_none() && is_own_child() {
            self.command_pid.get_or_insert(pid);
        }
        let canary =
            self.canary_events.as_mut().filter(|_| is_own_child() && self.command_pid != Some(pid));
        let is_canary = canary.map(|events| events.push((event.kind, event.outcome))).is_some();
        if is_canary && event.kind == Kind::Exec {
            self.own_exec = Some(event.clone());
        }
        is_canary || pid == self.own_pid
    }
}

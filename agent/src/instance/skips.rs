//! What an instance does about the programs that the kernel skips: under some modes of preemption, or
//! for lack of a kretprobe's slots.

use agent_base::Problem;
use agent_common::hooks::{Mechanism, Role};
use agent_sensor::HookState;

use super::Instance;
use crate::enforce::{Enforcer, Skips};

impl Instance {
    /// The hooks that send events.
    fn sources(&self) -> impl Iterator<Item = &HookState> {
        let is_source =
            |role| matches!(role, Role::Tracking | Role::Source | Role::SourceIfPresent);
        self.sensor.hooks.iter().filter(move |it| is_source(it.hook.spec().role))
    }

    /// For each hook that sends events: how many calls the kernel has skipped since it was attached.
    pub fn skipped_calls(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.sources().map(|it| (it.hook.name(), it.kernel_statistics().missed))
    }

    /// Names the hooks that can lose events without a count.
    pub fn uncounted_hooks(&self) -> Option<Problem> {
        let (names, obstacles): (Vec<_>, Vec<_>) = self
            .sources()
            .filter_map(|state| Some((state.hook.name(), state.obstacle_to_counting()?)))
            .unzip();
        obstacles.first().map(|obstacle| Problem {
            cause: format!(
                "about ten calls that wait at once hide all others, uncounted, from the hooks {}, whose kretprobes {obstacle}",
                names.join(", ")
            ),
            fix: "mount tracefs at /sys/kernel/tracing with write access, or add CAP_SYS_ADMIN".into(),
        })
    }

    /// Names the hooks that should have had a kprobe, and made do with a program that can be skipped.
    pub fn skippable_hooks(&self) -> Option<Problem> {
        let attached = self.sensor.hooks.iter().filter(|it| it.attached.is_some());
        let (names, refusals): (Vec<_>, Vec<_>) = attached
            .filter_map(|state| match state.refusals.first()? {
                (Mechanism::Kprobe, refusal) => Some((state.hook.name(), refusal)),
                _ => None,
            })
            .unzip();
        refusals.first().map(|refusal| Problem {
            cause: format!(
                "a saturated CPU can hide calls from the hooks {}, whose kprobes were refused: {refusal}",
                names.join(", ")
            ),
            fix: refusal.fix(),
        })
    }

    /// Whether [`Self::report_skipped_checks`] has to be called from time to time.
    pub fn may_skip_checks(&self) -> bool {
        self.sensor.by_fmod_ret
            || self.enforcer.as_ref().is_some_and(|it| it.summary.mechanism == Mechanism::FmodRet)
    }

    /// Raises an alert for each hook of the policies or the file gate that the kernel has skipped
    /// since the last call. Returns whether there was one.
    pub fn report_skipped_checks(&mut self) -> bool {
        let mut skipped = self.gate_skips.take_new(&self.sensor.gate_hooks);
        skipped.extend(self.enforcer.iter_mut().flat_map(Enforcer::take_skipped_checks));
        for (hook, count) in &skipped {
            self.stream.pipeline.report_skipped_checks(hook, *count);
        }
        !skipped.is_empty()
    }

    /// What a change of the preemption mode has done to the hooks that were attached at the start.
    pub fn preemption_problems(&self) -> impl Iterator<Item = Problem> {
        let hazard = self.sensor.by_fmod_ret.then(|| self.sensor.preemption.check().err());
        let blind = hazard.flatten().map(|hazard| Problem {
            cause: format!("events may be missed, because {hazard}"),
            fix: "go back to voluntary preemption, or restart the agent, which then uses kprobes"
                .into(),
        });
        let stale = (Skips::count(&self.sensor.gate_hooks) > 0).then(|| Problem {
            cause: "the kernel has skipped a hook of the file gate, so a changed file may have kept its verdict".into(),
            fix: "restart the agent".into(),
        });
        blind.into_iter().chain(stale)
    }
}

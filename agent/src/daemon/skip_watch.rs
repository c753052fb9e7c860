//! Watches over `fmod_ret` programs. The kernel announces neither a skipped check nor a
//! change of its preemption mode, so this looks for both once a second.

use std::mem::replace;
use std::time::Duration;

use tokio::time::Instant;

use crate::enforce::Enforcer;
use crate::instance::Instance;

const INTERVAL: Duration = Duration::from_secs(1);

pub struct SkipWatch {
    looked_at: Instant,
    /// Whether a program could be preempted at the last look.
    was_preemptible: bool,
    /// Whether a skip has been logged in that mode.
    has_logged_skip: bool,
}

fn is_preemptible(instance: &Instance) -> bool {
    instance.may_skip_checks() && instance.sensor.preemption.check().is_err()
}

impl SkipWatch {
    pub fn new(instance: &Instance) -> Self {
        let was_preemptible = is_preemptible(instance);
        Self { looked_at: Instant::now(), was_preemptible, has_logged_skip: false }
    }

    /// `None` with any other mechanism, so that an idle agent then sets no timer.
    pub fn due(&self, instance: &Instance) -> Option<Instant> {
        instance.may_skip_checks().then(|| self.looked_at + INTERVAL)
    }

    /// Returns whether it raised an alert.
    pub fn look(&mut self, instance: &mut Instance) -> bool {
        self.looked_at = Instant::now();
        let (has_skipped, is_preemptible) =
            (instance.report_skipped_checks(), is_preemptible(instance));
        let has_changed = replace(&mut self.was_preemptible, is_preemptible) != is_preemptible;
        if has_changed {
            instance.tell_cluster_of_enforcement();
            let policies = instance.describe_policies().unwrap_or_default();
            log::info!("the preemption mode has changed: {policies}");
        }
        if has_changed || (has_skipped && !self.has_logged_skip) {
            self.has_logged_skip = has_skipped;
            let degradations = instance.enforcer.iter().flat_map(Enforcer::degradations);
            for problem in degradations.chain(instance.enforcement_problems().unwrap_or_default()) {
                log::warn!("{problem}");
            }
        }
        has_skipped
    }
}

//! Lets the usual open through with the same automaton as an inquiry, at about half the cost.
//!
//! It runs in registers and a plain loop, on kernels that can cast. It never denies: whatever is
//! unusual, or meets an objection, it leaves to the inquiry.

use agent_common::automaton::{AT_END, FINDING, Finding, STATE_WORDS, Step, THEN};
use agent_common::path_filter::SHORT_NAME;

use super::climb::{first_folder, read_word};
use super::table::Table;
use crate::kernel::{FIRST_ERROR, as_number, cast, opaque};
use crate::settings::fact;
use crate::task::Task;

/// Names and mounts. The verifier follows each.
const MAX_STEPS: usize = 16;

/// Takes the addresses of a `struct mount` and a dentry.
#[inline(never)]
pub fn surely_consents(policy: u16, question: u64, mount: u64, dentry: u64, task: Task) -> bool {
    let Some(table) = Table::get() else { return false };
    let Some(entry) = table.header(policy).entries.get(opaque(question as usize)) else {
        return false;
    };
    let (mut step, mut lacks_listing) = (entry.start, entry.unlisted.0 != 0);
    if step.is_nowhere() || step.finds() {
        return step.is_nowhere() && !lacks_listing;
    }
    let mut mount = cast(mount, fact!(MountStruct));
    let mut dentry = cast(dentry, fact!(DentryStruct));
    let mut root = mount.follow_untrusted(fact!(MountRoot));
    let mut steps_left = opaque(MAX_STEPS);
    while steps_left != 0 {
        // Or the compiler may negate it, and the verifier loses count.
        steps_left = opaque(steps_left - 1);
        if dentry.address() == root.address() {
            let parent = mount.follow_untrusted(fact!(MountParent));
            if parent.address() == mount.address() {
                let (top, end) = (as_number(root.address()), Step(table.state(step)[AT_END]));
                if first_folder(task) == top {
                    return end.finds()
                        && settles(table.state(end), &mut lacks_listing) == Some(true);
                }
                // No policy has a say in what overlayfs opens behind a file.
                return mount.get::<u64>(fact!(MountOwner)) >= FIRST_ERROR;
            }
            dentry = mount.follow_untrusted(fact!(MountPoint));
            (mount, root) = (parent, parent.follow_untrusted(fact!(MountRoot)));
            continue;
        }
        if dentry.get::<u32>(fact!(DentryNameLength)) > SHORT_NAME {
            return false;
        }
        step = read_word(table, step, dentry.get(fact!(DentryShortName)));
        if !step.ends_name() {
            step = read_word(table, step, dentry.get(fact!(DentryShortName) + 8));
            if !step.ends_name() {
                return false;
            }
        }
        if step.finds()
            && let Some(consents) = settles(table.state(step), &mut lacks_listing)
        {
            return consents;
        }
        dentry = dentry.follow_untrusted(fact!(DentryParent));
    }
    false
}

/// The answer, if this state gives one.
#[inline(always)]
fn settles(state: &[u32; STATE_WORDS], lacks_listing: &mut bool) -> Option<bool> {
    let finding = Finding(state[FINDING]);
    if finding.verdict().0 != 0 || !Step(state[THEN]).is_nowhere() {
        return Some(false);
    }
    *lacks_listing &= !finding.is_listed();
    finding.is_last().then_some(!*lacks_listing)
}

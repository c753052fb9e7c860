//! Changes which hooks are attached, while the others keep running.

use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use agent_common::hooks::Hook;
use agent_common::kind::Kinds;

use crate::attach::{HookState, Loader};
use crate::error::Error;
use crate::fmod_ret;
use crate::maps::{PLACEHOLDER_RING_BYTES, descriptor, is_shared, share_maps};
use crate::object::create_maps;
use crate::prerequisites::read_btf;
use crate::request::hooks_for;
use crate::sensor::Sensor;

impl Sensor {
    /// Attaches the hooks that these events need and that aren't there yet. It takes a while, and
    /// calls `meanwhile` between its steps.
    pub fn attach_for(&mut self, events: Kinds, meanwhile: &mut dyn FnMut()) -> Result<(), Error> {
        let is_settled =
            |hook| self.skipped.contains(&hook) || self.hooks.iter().any(|it| it.hook == hook);
        let missing: Vec<Hook> = hooks_for(events).filter(|&hook| !is_settled(hook)).collect();
        self.attach_hooks(&missing, meanwhile)
    }

    /// Moves each of these hooks that has never run to its next alternative, or else detaches it
    /// and marks it as refused. Returns whether there was one.
    pub fn replace_dead(
        &mut self,
        triggered: &[Hook],
        meanwhile: &mut dyn FnMut(),
    ) -> Result<bool, Error> {
        let mut hooks = Vec::new();
        for state in self.hooks.iter().filter(|state| triggered.contains(&state.hook)) {
            let calls = |reported| self.run_times(state.hook, reported).map(|it| it.count());
            if let Some(attachment) = &state.attached
                && calls(true)? + calls(false)? == 0
            {
                log::debug!("hook {} never ran at {}", state.hook.name(), attachment.target);
                self.dead.push((attachment.mechanism, attachment.target.clone()));
                hooks.push(state.hook);
            }
        }
        let is_carried = |hook: &Hook| {
            !hook.has_program() && hook.carried_by().is_some_and(|it| hooks.contains(&it))
        };
        let carried = Vec::from_iter(self.hooks.iter().map(|it| it.hook).filter(is_carried));
        hooks.extend(carried);
        self.attach_hooks(&hooks, meanwhile).map(|()| !hooks.is_empty())
    }

    /// Attaches these hooks, in place of any earlier attachment of the same ones.
    fn attach_hooks(&mut self, missing: &[Hook], meanwhile: &mut dyn FnMut()) -> Result<(), Error> {
        if missing.is_empty() {
            return Ok(());
        }
        let (layout, btf) = read_btf(&self.dead, self.by_fmod_ret)?;
        meanwhile();
        let mut ebpf = create_maps(&layout, &self.request, missing, PLACEHOLDER_RING_BYTES, None)
            .map_err(Error::Maps)?;
        share_maps(&ebpf, &Vec::from_iter(self.shared_maps())).map_err(Error::Maps)?;
        let mut programs = fmod_ret::Programs::link_if(self.by_fmod_ret, &ebpf, &layout, missing)?;
        let preemptible = self.preemption.preemptible();
        let mut loader =
            Loader::new(&mut ebpf, &btf, &layout, &self.lsm, preemptible, programs.as_mut());
        let attached = loader.attach_all(missing, meanwhile)?;
        self.skipped
            .extend(missing.iter().filter(|&&hook| attached.iter().all(|it| it.hook != hook)));
        self.hooks.retain(|state| !missing.contains(&state.hook));
        self.hooks.extend(attached);
        self.hooks.sort_by_key(|state| state.hook as usize);
        Ok(())
    }

    /// Detaches the fallback hooks that the self-test has shown to be needless.
    pub fn detach_fallbacks(&mut self) {
        let has_reported = |hook| self.run_times(hook, true).is_ok_and(|times| times.count() > 0);
        let is_needless =
            |hook: Hook| hook.fallback_for().is_some_and(has_reported) && !has_reported(hook);
        let needless: Vec<Hook> =
            self.hooks.iter().map(|it| it.hook).filter(|&it| is_needless(it)).collect();
        self.hooks.retain(|state| !needless.contains(&state.hook));
        self.skipped.extend(needless);
    }

    /// The running maps, by name.
    pub(super) fn shared_maps(&self) -> impl Iterator<Item = (&str, BorrowedFd<'_>)> {
        let maps = self.maps.iter().filter_map(|(name, map)| Some((&**name, descriptor(map)?)));
        maps.chain([("EVENTS", self.ring.as_fd())]).filter(|(name, _)| is_shared(name))
    }

    /// Detaches the hooks that none of these events needs.
    pub fn keep_only(&mut self, events: Kinds, meanwhile: &mut dyn FnMut()) {
        let events =
            events.union(self.request.events.iter().filter(|it| it.is_only_an_alert()).collect());
        let is_needed = |state: &HookState| state.hook.spec().serves.intersects(events);
        let programs: Vec<_> = self
            .hooks
            .iter()
            .filter(|it| is_needed(it))
            .flat_map(|it| it.attached.clone())
            .collect();
        // Keep a hook that shares its program with one that is needed.
        let shares = |state: &HookState| {
            state.attached.iter().any(|own| programs.iter().any(|it| Rc::ptr_eq(it, own)))
        };
        for needless in self.hooks.extract_if(.., |state| !is_needed(state) && !shares(state)) {
            drop(needless);
            meanwhile();
        }
    }
}

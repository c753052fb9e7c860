//! Fits the programs to the running kernel: field offsets and argument positions, from its BTF.

use agent_common::facts::{Fact, Lookup, MISSING};
use agent_common::hooks::{Hook, MAX_ARGS, Mechanism, Site};
use agent_common::settings::Settings;
use zerocopy::FromZeros;

use crate::btf::Types;
use crate::preemption::Preemptible;
use crate::refusal::Refusal;

/// A kprobe finds no later argument in a register.
const MAX_POSITION: u32 = 5;

/// How a system call's function is named: for native programs, and for 32-bit ones, best first.
struct CallPrefixes {
    native: &'static str,
    legacy: &'static [&'static str],
}

const X86_64: CallPrefixes =
    CallPrefixes { native: "__x64_", legacy: &["__ia32_compat_", "__ia32_"] };
/// A call without a `compat` function serves 32-bit programs through its native one.
const ARM64: CallPrefixes = CallPrefixes { native: "__arm64_", legacy: &["__arm64_compat_"] };
const CALLS: CallPrefixes = if cfg!(target_arch = "aarch64") { ARM64 } else { X86_64 };

/// A function where a hook was attached by that mechanism, and never ran.
pub type Dead = (Mechanism, String);

/// One way to attach a hook.
pub struct Candidate {
    pub mechanism: Mechanism,
    /// What to attach to, if this kernel's BTF allows it. The first names the attach point.
    pub targets: Result<Vec<String>, Refusal>,
}

pub struct Layout {
    pub settings: Settings,
    /// By hook, then typed (0) or register (1) arguments: the position of each one.
    pub arg_positions: [[[u8; MAX_ARGS]; 2]; Hook::COUNT],
    /// By hook, cheapest first.
    candidates: Vec<Vec<Candidate>>,
}

impl Layout {
    /// Looks everything up. A hook passes over the `dead` to its next alternative.
    /// With `by_fmod_ret`, that mechanism takes the LSM's place.
    pub fn of(types: &Types, dead: &[Dead], by_fmod_ret: bool) -> Self {
        let mut settings = Settings::new_zeroed();
        for &fact in Fact::ALL {
            settings.facts[fact as usize] = look_up(types, fact.spec()).unwrap_or(MISSING);
        }
        let mut positions = [[[0; MAX_ARGS]; 2]; Hook::COUNT];
        let mut candidates_of = |hook: Hook| {
            let candidate = |(mechanism, names): (Mechanism, &str)| {
                let row = &mut positions[hook as usize][usize::from(mechanism.reads_registers())];
                let targets = choose(types, &CALLS, mechanism, names, dead).and_then(|targets| {
                    *row = arg_positions(types, hook, mechanism, &targets[0])?;
                    Ok(targets)
                });
                Candidate { mechanism, targets }
            };
            let site = hook.spec().site;
            let way = |(mechanism, names)| match (mechanism, site) {
                (Mechanism::Lsm, Site::Security { function, .. }) if by_fmod_ret => {
                    (Mechanism::FmodRet, function)
                }
                _ => (mechanism, names),
            };
            site.mechanisms().map(way).map(candidate).collect()
        };
        let candidates = Hook::ALL.iter().map(|&hook| candidates_of(hook)).collect();
        Self { settings, arg_positions: positions, candidates }
    }

    /// The ways to try for a hook, best first. A kprobe costs more, but can't be preempted, so it goes
    /// before a program that could be. A kretprobe doesn't: the kernel skips it while many calls sleep.
    pub fn ways(&self, hook: Hook, preemptible: Preemptible) -> Vec<&Candidate> {
        let mut ways = Vec::from_iter(&self.candidates[hook as usize]);
        match hook.spec().site {
            Site::ProbedTracepoint { .. } if !preemptible.tracepoints => ways.truncate(1),
            Site::ProbedTracepoint { .. } => ways.reverse(),
            Site::Entry(_) if preemptible.trampolines => ways.reverse(),
            _ => {}
        }
        ways
    }
}

/// The function whose prototype describes a target, and how many parameters precede the hook's.
fn prototype_of(mechanism: Mechanism, target: &str) -> (String, u32) {
    match mechanism {
        // The tracepoint's own type has no parameter names. This function has, after a first one.
        Mechanism::Tracepoint => (format!("__traceiter_{target}"), 1),
        Mechanism::Lsm => (format!("bpf_lsm_{target}"), 0),
        Mechanism::FmodRet
        | Mechanism::Kprobe
        | Mechanism::Fentry
        | Mechanism::Fexit
        | Mechanism::Kretprobe => (target.to_owned(), 0),
    }
}

/// The targets of the first alternative whose first function exists and isn't dead.
fn choose(
    types: &Types,
    calls: &CallPrefixes,
    mechanism: Mechanism,
    alternatives: &str,
    dead: &[Dead],
) -> Result<Vec<String>, Refusal> {
    let exists = |name: &String| types.has_function(&prototype_of(mechanism, name).0);
    let native = |call: &str| Some(format!("{}{call}", calls.native));
    let legacy = |call: &str| calls.legacy.iter().map(|it| format!("{it}{call}")).find(exists);
    let in_every_abi = |name: &str| match name.split_once('_') {
        Some(("sys", _)) => [native(name), legacy(name)],
        Some(("native", call)) => [native(call), None],
        Some(("legacy", call)) => [legacy(call), None],
        _ => [Some(name.to_owned()), None],
    };
    // Kprobes can be switched off as a whole, so a silent one says nothing about other mechanisms.
    let is_dead = |name: &String| {
        dead.iter().any(|(by, it)| it == name && (*by == mechanism || *by != Mechanism::Kprobe))
    };
    let mut refusal = None;
    for names in alternatives.split('|') {
        let targets = Vec::from_iter(names.split(' ').flat_map(in_every_abi).flatten());
        match targets.first() {
            Some(first) if is_dead(first) => refusal = Some(Refusal::NeverRan(first.clone())),
            Some(first) if exists(first) => {
                return Ok(targets.into_iter().filter(exists).collect());
            }
            _ => {}
        }
    }
    let firsts = alternatives.split('|').filter_map(|names| names.split(' ').next());
    Err(refusal.unwrap_or_else(|| Refusal::NoSuchPlace(Vec::from_iter(firsts).join(" or "))))
}

fn look_up(types: &Types, lookup: Lookup) -> Option<u32> {
    match lookup {
        Lookup::Member { path, size } => path
            .split(" or ")
            .find_map(|path| types.member(path))
            .and_then(|(offset, actual)| (actual >= size).then_some(offset)),
        Lookup::Enumerator { of, name } => types.enumerator(of, name),
        Lookup::SizeOf(name) => types.struct_size(name),
        Lookup::Struct(name) => types.struct_id(name),
        Lookup::Function(name) => types.function_id(name),
        Lookup::Parameter { of, name } => types.parameter(of, name),
    }
}

/// An LSM hook and the function that calls it can differ, so each is looked up on its own.
fn arg_positions(
    types: &Types,
    hook: Hook,
    mechanism: Mechanism,
    target: &str,
) -> Result<[u8; MAX_ARGS], Refusal> {
    let (function, hidden_parameters) = prototype_of(mechanism, target);
    let mut positions = [0; MAX_ARGS];
    for (position, names) in positions.iter_mut().zip(hook.spec().args) {
        let found = names.split('|').find_map(|name| types.parameter(&function, name));
        *position = found
            .and_then(|index| index.checked_sub(hidden_parameters))
            .filter(|&index| index <= MAX_POSITION)
            .ok_or_else(|| Refusal::Missing(format!("argument `{names}` of {target}")))?
            as u8;
    }
    Ok(positions)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::btf::tests::Builder;

    fn layout_of(builder: &Builder) -> Layout {
        Layout::of(&Types::parse(&builder.bytes()).unwrap(), &[], false)
    }

    #[test]
    fn a_hook_takes_the_first_alternative_that_exists_and_runs() {
        let mut kernel = Builder::new();
        for name in ["new", "__x64_sys_one", "__ia32_sys_one", "__x64_sys_two"] {
            kernel.function(name, &[]);
        }
        kernel.function("__ia32_sys_two", &[]);
        kernel.function("__ia32_compat_sys_two", &[]);
        let bytes = kernel.bytes();
        let chosen = |alternatives, dead: &[&str]| {
            let dead = Vec::from_iter(dead.iter().map(|&name| (Mechanism::Fexit, name.to_owned())));
            choose(&Types::parse(&bytes).unwrap(), &X86_64, Mechanism::Fexit, alternatives, &dead)
        };
        let listed = "old|new|sys_one sys_absent sys_two";
        assert_eq!(chosen(listed, &[]).unwrap(), ["new"]);
        assert_eq!(
            chosen(listed, &["new"]).unwrap(),
            ["__x64_sys_one", "__ia32_sys_one", "__x64_sys_two", "__ia32_compat_sys_two"]
        );
        assert_eq!(chosen("old|new", &["new"]), Err(Refusal::NeverRan("new".into())));
        assert_eq!(chosen("old|older new", &[]), Err(Refusal::NoSuchPlace("old or older".into())));
    }

    #[test]
    fn each_cpu_has_its_own_names_for_system_calls() {
        let mut kernel = Builder::new();
        for prefix in ["__x64_", "__ia32_", "__arm64_"] {
            kernel.function(&format!("{prefix}sys_one"), &[]);
            kernel.function(&format!("{prefix}sys_two"), &[]);
        }
        kernel.function("__arm64_compat_sys_two", &[]);
        let bytes = kernel.bytes();
        let chosen = |calls, names| {
            let found = choose(&Types::parse(&bytes).unwrap(), calls, Mechanism::Fexit, names, &[]);
            found.map_or("none".into(), |it| it.join(" "))
        };
        assert_eq!(chosen(&X86_64, "native_sys_one"), "__x64_sys_one");
        assert_eq!(chosen(&X86_64, "legacy_sys_one"), "__ia32_sys_one");
        assert_eq!(chosen(&ARM64, "sys_one"), "__arm64_sys_one");
        assert_eq!(chosen(&ARM64, "legacy_sys_one"), "none");
        assert_eq!(chosen(&ARM64, "sys_two"), "__arm64_sys_two __arm64_compat_sys_two");
    }

    #[test]
    fn positions_follow_the_btf_of_each_attach_point() {
        let mut kernel = Builder::new();
        kernel.function("bpf_lsm_path_unlink", &["dir", "dentry"]);
        kernel.function("security_path_unlink", &["idmap", "dentry", "flags", "dir"]);
        let positions = layout_of(&kernel).arg_positions[Hook::FileUnlink as usize];
        assert_eq!(positions, [[0, 1, 0, 0, 0, 0], [3, 1, 0, 0, 0, 0]]);
        let by_fmod_ret = Layout::of(&Types::parse(&kernel.bytes()).unwrap(), &[], true);
        let positions = by_fmod_ret.arg_positions[Hook::FileUnlink as usize];
        assert_eq!(positions, [[3, 1, 0, 0, 0, 0]; 2]);
    }

    #[test]
    fn a_kprobe_goes_first_only_where_the_cheaper_program_can_be_preempted() {
        use Mechanism::{Fentry, Fexit, Kprobe, Lsm, Tracepoint};
        let layout = layout_of(&Builder::new());
        let best = |tracepoints, trampolines| {
            [Hook::Exec, Hook::CredentialChange, Hook::Dns, Hook::Bind].map(|hook| {
                layout.ways(hook, Preemptible { tracepoints, trampolines })[0].mechanism
            })
        };
        assert_eq!(best(false, false), [Tracepoint, Fentry, Fexit, Lsm]);
        assert_eq!(best(false, true), [Tracepoint, Kprobe, Fexit, Lsm]);
        assert_eq!(best(true, true), [Kprobe, Kprobe, Fexit, Lsm]);
    }

    #[test]
    fn what_is_missing_from_the_kernel_is_named_and_not_guessed() {
        let mut kernel = Builder::new();
        kernel.function("security_path_unlink", &["dir"]);
        kernel.structure("task_struct", &[("tgid", 1, 96), ("start_boottime", 1, 128)]);
        let layout = layout_of(&kernel);
        let refusals: Vec<_> = layout.candidates[Hook::FileUnlink as usize]
            .iter()
            .map(|way| way.targets.clone())
            .collect();
        let missing = Refusal::Missing("argument `dentry` of security_path_unlink".into());
        assert_eq!(refusals, [Err(Refusal::NoSuchPlace("path_unlink".into())), Err(missing)]);
        assert_eq!(layout.settings.facts[Fact::TaskTgid as usize], 12);
        assert_eq!(layout.settings.facts[Fact::TaskStart as usize], MISSING, "it is too small");
    }
}

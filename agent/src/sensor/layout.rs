//! Fits the programs to the running kernel: field offsets and argument positions, from its BTF.

use agent_common::facts::{Fact, Lookup, MISSING};
use agent_common::hooks::{Hook, MAX_ARGS, Mechanism};
use agent_common::settings::Settings;
use zerocopy::FromZeros;

use super::btf::Types;
use super::refusal::Refusal;

/// The programs pick from this many arguments.
const MAX_POSITION: u32 = 5;

/// One way to attach a hook, and whether this kernel's BTF allows it.
pub struct Candidate {
    pub mechanism: Mechanism,
    pub target: &'static str,
    pub fits: Result<(), Refusal>,
}

pub struct Layout {
    pub settings: Settings,
    /// By hook, best first.
    pub candidates: Vec<Vec<Candidate>>,
}

impl Layout {
    pub fn of(types: &Types) -> Self {
        let mut settings = Settings::new_zeroed();
        for &fact in Fact::ALL {
            settings.facts[fact as usize] = look_up(types, fact.spec()).unwrap_or(MISSING);
        }
        let mut candidates_of = |hook: Hook| {
            let candidate = |(mechanism, target): (Mechanism, &'static str)| {
                let row = &mut settings.arg_positions[hook as usize]
                    [usize::from(mechanism.reads_registers())];
                let fits =
                    arg_positions(types, hook, mechanism, target).map(|positions| *row = positions);
                Candidate { mechanism, target, fits }
            };
            hook.spec().site.alternatives().map(candidate).collect()
        };
        let candidates = Hook::ALL.iter().map(|&hook| candidates_of(hook)).collect();
        Self { settings, candidates }
    }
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
    let (function, hidden_parameters) = match mechanism {
        // The tracepoint's own type has no parameter names. This function has, after a first one.
        Mechanism::Tracepoint => (format!("__traceiter_{target}"), 1),
        Mechanism::Lsm => (format!("bpf_lsm_{target}"), 0),
        Mechanism::Kprobe | Mechanism::Fentry | Mechanism::Fexit | Mechanism::Kretprobe => {
            (target.to_owned(), 0)
        }
    };
    if !types.has_function(&function) {
        return Err(Refusal::NoSuchPlace(target.to_owned()));
    }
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
    use super::super::btf::tests::Builder;
    use super::*;

    fn layout_of(builder: &Builder) -> Layout {
        Layout::of(&Types::parse(&builder.bytes()).unwrap())
    }

    #[test]
    fn fault_23_positions_follow_the_btf_of_each_attach_point() {
        let mut kernel = Builder::new();
        kernel.function("bpf_lsm_path_unlink", &["dir", "dentry"]);
        kernel.function("security_path_unlink", &["idmap", "dentry", "flags", "dir"]);
        let positions = layout_of(&kernel).settings.arg_positions[Hook::FileUnlink as usize];
        assert_eq!(positions, [[0, 1, 0, 0, 0, 0], [3, 1, 0, 0, 0, 0]]);
    }

    #[test]
    fn what_the_kernel_lacks_is_named_and_not_guessed() {
        let mut kernel = Builder::new();
        kernel.function("security_path_unlink", &["dir"]);
        kernel.structure("task_struct", &[("tgid", 1, 96), ("start_boottime", 1, 128)]);
        let layout = layout_of(&kernel);
        let refusals: Vec<_> = layout.candidates[Hook::FileUnlink as usize]
            .iter()
            .map(|way| way.fits.clone())
            .collect();
        let missing = Refusal::Missing("argument `dentry` of security_path_unlink".into());
        assert_eq!(refusals, [Err(Refusal::NoSuchPlace("path_unlink".into())), Err(missing)]);
        assert_eq!(layout.settings.facts[Fact::TaskTgid as usize], 12);
        assert_eq!(layout.settings.facts[Fact::TaskStart as usize], MISSING, "it is too small");
    }
}

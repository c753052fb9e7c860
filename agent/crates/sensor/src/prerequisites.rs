//! Checks that this process and this kernel can run the programs, and reads the kernel's BTF.

use std::fs;

use aya::Btf;

use crate::error::{BTF_PATH, Error};
use crate::layout::{Dead, Layout};
use crate::{btf, host};

/// Fails if this process may not load BPF programs.
pub fn check_privileges() -> Result<(), Error> {
    let missing = host::missing_capabilities();
    if missing.is_empty() { Ok(()) } else { Err(Error::Unprivileged(missing)) }
}

/// Fails if the kernel has no readable BTF, or is too old.
pub fn check_btf() -> Result<(), Error> {
    types_in(&fs::read(BTF_PATH).map_err(Error::NoBtf)?).map(drop)
}

/// Parses the BTF, and checks that the kernel is new enough. That goes by features and not by the
/// version, since vendors backport them.
fn types_in(bytes: &[u8]) -> Result<btf::Types<'_>, Error> {
    let types = btf::Types::parse(bytes).ok_or(Error::BadBtf)?;
    let helpers = ["bpf_ringbuf_reserve", "bpf_task_pt_regs", "bpf_get_func_ret", "bpf_loop"];
    let is_missing = |helper: &&str| {
        types.enumerator("bpf_func_id", &helper.replacen("bpf", "BPF_FUNC", 1)).is_none()
    };
    let missing = Vec::from_iter(helpers.into_iter().filter(is_missing));
    if missing.is_empty() { Ok(types) } else { Err(Error::TooOld(missing)) }
}

/// The arguments are those of [`Layout::of`].
pub(crate) fn read_btf(dead: &[Dead], by_fmod_ret: bool) -> Result<(Layout, Btf), Error> {
    let bytes = fs::read(BTF_PATH).map_err(Error::NoBtf)?;
    let layout = Layout::of(&types_in(&bytes)?, dead, by_fmod_ret);
    Ok((layout, Btf::parse(&bytes, Default::default()).map_err(|_| Error::BadBtf)?))
}

//! Entry points of the enforcing hooks, the only programs that can deny.

use crate::bpf::settings;
use crate::bpf::verifier::opaque;

/// `enforcing_programs! { Hook "name" => logic; ... }` makes the programs `lsm_name`, which can
/// deny, and `kprobe_name`, which can only audit. The logic returns a `Decision`. Where the BPF LSM
/// is inactive, the agent loads `lsm_name` as an `fmod_ret` program.
///
/// Two options may follow the logic, and apply only to the LSM program:
///
/// - `skip_if: test` leaves before the clock is read, for a hook whose calls mostly concern no policy.
/// - `invalid_if: test` denies with `EINVAL` in place of `EPERM`.
macro_rules! enforcing_programs {
    ($($hook:ident $name:literal => $logic:expr $(, skip_if: $skip:expr)? $(, invalid_if: $invalid:expr)?;)*) => {$(
        $crate::entry::call::programs!(@entry "lsm" "lsm" $hook $name |context, hook| {
            let test = $crate::entry::call::programs!(@test true hook context $(#[inline(always)] |call| !$skip(call))?);
            let mut is_denied = false;
            $crate::entry::timing::timed(hook, test, #[inline(always)] |now| {
                $logic($crate::entry::call::Call::<true> { hook, context, now }).map(|denies| is_denied = denies)
            });
            if $crate::bpf::verifier::opaque(is_denied.into()) != 0 {
                $crate::enforce::entry::denial(false $(|| $invalid())?)
            } else {
                0
            }
        });
        $crate::entry::call::programs!(@one "kprobe" "kprobe" false $hook $name |call| $logic(call).map(drop));
    )*};
}
pub(crate) use enforcing_programs;

/// What an LSM program returns when it denies. The verifier must see a constant.
#[inline(always)]
pub fn denial(is_invalid: bool) -> i32 {
    const EPERM: i32 = 1;
    const EINVAL: i32 = 22;
    if is_invalid {
        return opaque(-EINVAL as usize) as i32;
    }
    opaque(-EPERM as usize) as i32
}

/// Whether the program runs at the entry of the `security_*` function, and not in the LSM hook that
/// it calls. It then sees the arguments as they were given, and calls that the kernel's own checks
/// are about to refuse.
#[inline(always)]
pub fn runs_at_function<const TYPED: bool>() -> bool {
    !TYPED || settings::enforcement(|it| &it.is_fmod_ret) != 0
}

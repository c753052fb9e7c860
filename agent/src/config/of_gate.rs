//! The file gate's settings, from the flags, then the config file, then the defaults.

use std::path::PathBuf;

use super::values::first_filled;
use crate::gate::{OnAccessAction, Options};

fn paths(of_flags: &[PathBuf], of_file: &[PathBuf]) -> Vec<PathBuf> {
    first_filled([of_flags.to_vec(), of_file.to_vec()]).unwrap_or_default()
}

pub fn resolve(flags: &super::Options, file: &super::Options) -> Options {
    let usual = Options::default();
    Options {
        trust: agent_trust::Options {
            paths: paths(&flags.trust, &file.trust),
            accept_text_sig: flags.accept_text_sig || file.accept_text_sig,
        },
        may_require_of_host: flags.require_signed_host || file.require_signed_host,
        signatures: agent_scan::Options {
            paths: paths(&flags.signatures, &file.signatures),
            definitions: [&file.define[..], &flags.define].concat(),
            max_size: flags.scan_max_size.or(file.scan_max_size).map(|it| it.0),
        },
        on_access: paths(&flags.on_access, &file.on_access),
        are_paths_of_others: flags.has_cluster() || file.has_cluster(),
        only_audits: flags.on_access_action.or(file.on_access_action)
            == Some(OnAccessAction::Audit),
        timeout: flags.gate_timeout.or(file.gate_timeout).map_or(usual.timeout, |it| it.0),
        fallback: flags.gate_default.or(file.gate_default).unwrap_or_default(),
        scheduled: paths(&flags.scan, &file.scan),
        scan_interval: flags
            .scan_interval
            .or(file.scan_interval)
            .map_or(usual.scan_interval, |it| it.0),
        quarantines: flags.quarantine || file.quarantine,
        quarantine_dir: flags
            .quarantine_dir
            .as_ref()
            .or(file.quarantine_dir.as_ref())
            .cloned()
            .unwrap_or(usual.quarantine_dir),
    }
}

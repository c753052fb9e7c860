//! The gate's settings, and the combinations of them that are refused.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use agent_base::Problem;
use agent_base::messages::reason;
use agent_policy::model::Action;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--{0} does nothing without {1}")]
    NoEffect(&'static str, &'static str),
    #[error("--on-access-action audit changes nothing on the host, and --{0} does")]
    NotAnAudit(&'static str),
    #[error("--{flag} {}: {}", path.display(), reason(source))]
    Path { flag: &'static str, path: PathBuf, source: io::Error },
}

impl Error {
    pub fn problem(&self) -> Problem {
        let fix = match self {
            Self::NoEffect(..) => "add that, or leave it out",
            Self::NotAnAudit(_) => "choose one",
            Self::Path { .. } => "name a file or a folder that exists",
        };
        Problem { cause: self.to_string(), fix: fix.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnAccessAction {
    Deny,
    Audit,
}

/// `--gate-default`: what is done about a file that can't be scanned.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fallback {
    #[default]
    Allow,
    Deny,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub trust: agent_trust::Options,
    /// `--require-signed-host`.
    pub may_require_of_host: bool,
    pub signatures: agent_scan::Options,
    pub on_access: Vec<PathBuf>,
    /// Under Kubernetes those are the node's and the pods' paths, which the agent's own image lacks.
    pub are_paths_of_others: bool,
    pub only_audits: bool,
    pub timeout: Duration,
    pub fallback: Fallback,
    pub scheduled: Vec<PathBuf>,
    pub scan_interval: Duration,
    pub quarantines: bool,
    pub quarantine_dir: PathBuf,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            trust: agent_trust::Options::default(),
            may_require_of_host: false,
            signatures: agent_scan::Options::default(),
            on_access: Vec::new(),
            are_paths_of_others: false,
            only_audits: false,
            timeout: Duration::from_secs(5),
            fallback: Fallback::Allow,
            scheduled: Vec::new(),
            scan_interval: Duration::from_secs(24 * 60 * 60),
            quarantines: false,
            quarantine_dir: agent_scan::DEFAULT_QUARANTINE.into(),
        }
    }
}

impl Options {
    pub fn trusts(&self) -> bool {
        !self.trust.paths.is_empty()
    }

    pub fn scans(&self) -> bool {
        !self.on_access.is_empty() || !self.scheduled.is_empty()
    }

    /// Whether the gate needs fanotify and BPF hooks. Scheduled scans alone need neither.
    pub fn watches(&self) -> bool {
        self.trusts() || !self.on_access.is_empty()
    }

    pub fn on_access_action(&self) -> Option<Action> {
        let action = if self.only_audits { Action::Audit } else { Action::Deny };
        (!self.on_access.is_empty()).then_some(action)
    }

    /// Validates the options. It also canonicalizes the paths, since the kernel reports canonical
    /// ones.
    pub fn checked(mut self) -> Result<Self, Error> {
        const A_SCAN: &str = "--on-access or --scan";
        let (denies_late, is_on_access) =
            (self.fallback == Fallback::Deny, !self.on_access.is_empty());
        for (flag, is_given, other, has_other) in [
            ("signatures", !self.signatures.paths.is_empty(), A_SCAN, self.scans()),
            ("define", !self.signatures.definitions.is_empty(), A_SCAN, self.scans()),
            ("quarantine", self.quarantines, A_SCAN, self.scans()),
            ("on-access-action", self.only_audits, "--on-access", is_on_access),
            ("gate-default", denies_late, "--on-access", is_on_access),
            ("accept-text-sig", self.trust.accept_text_sig, "--trust", self.trusts()),
        ] {
            if is_given && !has_other {
                return Err(Error::NoEffect(flag, other));
            }
        }
        for (flag, is_given) in
            [("quarantine", self.quarantines), ("gate-default deny", denies_late)]
        {
            if is_given && self.only_audits {
                return Err(Error::NotAnAudit(flag));
            }
        }
        for (flag, paths) in [("on-access", &mut self.on_access), ("scan", &mut self.scheduled)] {
            for path in paths {
                let failed = |source| Error::Path { flag, path: path.clone(), source };
                let may_be_missing =
                    self.are_paths_of_others && flag == "on-access" && path.is_absolute();
                *path = match path.canonicalize() {
                    Err(_) if may_be_missing => path.components().collect(),
                    real => real.map_err(failed)?,
                };
            }
        }
        // A longer timeout could overflow an `Instant`.
        self.timeout = self.timeout.min(Duration::from_secs(1 << 24));
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn combinations_that_would_mislead_are_refused() {
        let watching = Options { on_access: vec!["/".into()], ..Options::default() };
        let auditing = Options { only_audits: true, ..watching.clone() };
        let signatures = agent_scan::Options { paths: vec!["rules".into()], ..Default::default() };
        for (options, start) in [
            (Options { signatures, ..Options::default() }, "--signatures does nothing"),
            (
                Options { only_audits: true, ..Options::default() },
                "--on-access-action does nothing",
            ),
            (Options { quarantines: true, ..auditing.clone() }, "--on-access-action audit changes"),
            (Options { fallback: Fallback::Deny, ..auditing }, "--on-access-action audit changes"),
            (
                Options { scheduled: vec!["/no/such".into()], ..watching.clone() },
                "--scan /no/such: ",
            ),
        ] {
            let error = options.checked().unwrap_err().to_string();
            assert!(error.starts_with(start), "{error}");
        }
        let of_pods = Options {
            on_access: vec!["/no/./such/".into()],
            are_paths_of_others: true,
            ..Options::default()
        };
        assert_eq!(of_pods.checked().unwrap().on_access[0].as_os_str(), "/no/such");
        assert_eq!(watching.clone().checked().unwrap(), watching);
    }
}

//! The error of compiling.

use std::fmt::Display;

use agent_base::diagnostics::{Diagnostic, Place};

use crate::model::Policy;

/// A policy that exceeds one of the kernel's limits.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {text}")]
pub struct Error {
    /// Where that policy is defined.
    pub place: Place,
    /// The policy's name, the cause and the fix.
    pub text: String,
    /// Whether all policies together are too large, so that dropping any would help.
    pub is_full: bool,
}

impl Error {
    pub(super) fn of(policy: &Policy, cause: impl Display, fix: &str) -> Self {
        Self {
            place: policy.place.clone(),
            text: format!("policy {}: {cause}; {fix}", policy.name),
            is_full: false,
        }
    }
}

impl From<Error> for Diagnostic {
    fn from(Error { place, text, .. }: Error) -> Self {
        Self { place, is_error: true, text }
    }
}

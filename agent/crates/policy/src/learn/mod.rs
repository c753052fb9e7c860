//! Learns a defense-in-depth policy from the alerts of a behavior-modeling one.

mod behavior;
#[cfg(test)]
pub(crate) mod fuzz;
mod generalise;
mod render;
mod roles;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use agent_base::diagnostics::{Diagnostic, Diagnostics};
use agent_base::messages::counted;
use agent_base::yaml::{self, Node};
use agent_base::yaml_files;
use agent_event::recording;

use self::behavior::Behavior;
use crate::loader::{Options, load, parse};
use crate::model::{Mode, Policy};
use crate::object;
use crate::selector::Selector;

/// Why nothing was learnt.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The input has this many errors, and each has been logged with its file and line.
    #[error("{} in the {}", counted(*.0, "error"), .1)]
    Invalid(usize, &'static str),
    /// The file of `--policy` doesn't have exactly one policy to learn for.
    #[error("{}: it has {found} to learn for; give --policy a file with one in mode behavior-modeling, or choose one with --name", path.display())]
    NotOneModel {
        /// The file.
        path: PathBuf,
        /// `no policy` or `several policies`.
        found: &'static str,
    },
    /// The recording has alerts of all these policies.
    #[error("the recording has alerts of several policies ({0}); choose one with --policy")]
    Mixed(String),
    #[error(
        "nothing was recorded to learn from; check that the workload ran under a behavior-modeling policy that selects it"
    )]
    /// The recording has no alert to learn from.
    Nothing,
    #[error(
        "the recording has only what the allow-list of {0} lacked; pass that policy's file with --policy to add to it"
    )]
    /// The recording has only violations of this allow-list, whose file wasn't given.
    NoModel(String),
    /// The generated policy has this error.
    #[error("the learnt policy doesn't load: {0}")]
    Unloadable(String),
}

/// The policy that was in force during the recording.
struct RecordedPolicy {
    policy: Policy,
    /// Its YAML, or its object's `spec`, if that is in the agent's own format.
    document: Option<Node>,
    is_object: bool,
}

impl RecordedPolicy {
    fn load(path: &Path, name: Option<&String>) -> Result<Self, Error> {
        let options =
            Options { paths: vec![path.into()], accept_partial: false, has_cluster: true };
        let loaded = load(&options);
        if !loaded.report(true) {
            return Err(Error::Invalid(loaded.errors().count(), "policies"));
        }
        let mut policies = loaded.content;
        policies.retain(|it| matches!(it.mode, Mode::BehaviorModeling | Mode::DefenseInDepth));
        let found = if policies.is_empty() { "no policy" } else { "several policies" };
        if policies.len() > 1 {
            policies.retain(|policy| Some(&policy.name) == name);
        }
        let policy = policies.pop().ok_or(Error::NotOneModel { path: path.into(), found })?;
        let text = yaml_files::read(Path::new(&*policy.place.file), &mut Diagnostics::default());
        let documents = yaml::documents(&text.unwrap_or_default()).unwrap_or_default();
        let is_it = |it: &&Node| {
            let name = it.get("policy").or_else(|| it.get("metadata")?.get("name"));
            name.is_some_and(|name| name.line == policy.place.line)
        };
        let whole = documents.iter().flat_map(object::unlisted).find(is_it);
        let is_object = whole.is_some_and(object::is_object);
        let document = if is_object { whole.and_then(|it| it.get("spec")) } else { whole };
        Ok(Self { document: document.cloned(), is_object, policy })
    }
}

/// Gathers what a workload did, from any number of recordings, and writes a policy that allows it.
pub struct Learner {
    name: Option<String>,
    model: Option<RecordedPolicy>,
    behavior: Behavior,
}

impl Learner {
    /// `name` is the new policy's name, and `model` is the file of the policy that was in force
    /// during the recording.
    pub fn new(name: Option<String>, model: Option<&Path>) -> Result<Self, Error> {
        let model = model.map(|path| RecordedPolicy::load(path, name.as_ref())).transpose()?;
        let behavior = Behavior::new(model.as_ref().map(|model| model.policy.name.clone()));
        Ok(Self { name, model, behavior })
    }

    /// The `duration` of the policy that is recorded under, if it has one.
    pub fn duration(&self) -> Option<Duration> {
        self.model.as_ref()?.policy.duration
    }

    /// Whether no recording has had an alert to learn from.
    pub fn is_empty(&self) -> bool {
        self.behavior.alerts == 0
    }

    /// Reads recordings of `agent run`, and logs their errors.
    pub fn read(&mut self, recordings: &[PathBuf]) -> Result<(), Error> {
        let mut diagnostics = Diagnostics::default();
        for path in recordings {
            recording::read(path, &mut diagnostics, &mut |event| {
                self.behavior.add(&event);
                Ok(true)
            });
        }
        let errors = diagnostics.errors;
        diagnostics.sorted().iter().for_each(Diagnostic::log);
        if errors == 0 { Ok(()) } else { Err(Error::Invalid(errors, "recording")) }
    }

    /// Returns the learnt policy as YAML, and logs a warning for anything that may make it
    /// incomplete.
    pub fn policy(&self) -> Result<String, Error> {
        let (behavior, model) = (&self.behavior, self.model.as_ref());
        let names: &BTreeSet<String> = &behavior.policies;
        if names.len() > 1 {
            return Err(Error::Mixed(Vec::from_iter(names.iter().take(8).cloned()).join(", ")));
        }
        let document = model.and_then(|model| model.document.as_ref());
        if behavior.forbidden > 0 {
            log::warn!(
                "left out {} of rules that forbid; to allow what they name, remove those rules",
                counted(behavior.forbidden, "alert")
            );
        }
        if behavior.alerts == 0 {
            if document.is_none_or(|it| it.get("allow").is_none()) {
                return Err(behavior
                    .ignored_policies
                    .first()
                    .cloned()
                    .map_or(Error::Nothing, Error::NoModel));
            }
            log::warn!("nothing was added, since the recording has nothing that the policy lacked");
        }
        if behavior.denials > 0 {
            log::warn!(
                "learnt from {}; check that none was an attack, and record again with \
                 `action: audit`, since a program that is refused does less than it would",
                counted(behavior.denials, "denial")
            );
        }
        if behavior.loss_summaries > 0 {
            log::warn!(
                "the recording lost events, so the policy may lack something; try it with \
                 `action: audit`, or record again with a larger --ring-size"
            );
        }
        if behavior.unusable > 0 {
            log::warn!(
                "left out {} without a whole path or a known object; try the policy with \
                 `action: audit`, and add what it lacks",
                counted(behavior.unusable, "alert")
            );
        }
        let name = self.name.as_ref().or(model.map(|model| &model.policy.name)).or(names.first());
        let select = model.map_or(&Selector::Command, |model| &model.policy.select);
        let (name, as_object) =
            (name.map_or("learnt", |it| it), model.is_some_and(|it| it.is_object));
        // `--name` renames an object, and leaves it in its namespace.
        let namespace = model.filter(|_| as_object).and_then(|it| it.policy.name.split_once('/'));
        let name = match namespace.filter(|_| !name.contains('/')) {
            Some((namespace, _)) => format!("{namespace}/{name}"),
            None => name.into(),
        };
        let text = render::policy((&name, as_object), select, document, behavior);
        match parse(&text, true).errors().next() {
            Some(error) => Err(Error::Unloadable(error.text.clone())),
            None => Ok(text),
        }
    }
}

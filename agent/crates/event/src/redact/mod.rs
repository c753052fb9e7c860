//! Removes secrets from events, after the rules have seen them and before any sink does.
//!
//! - `prefilter` rules most texts out with one regular expression.
//! - `command` searches the arguments of the rest, using the `names` of options and the table of
//!   `tools`.
//! - `shell` splits an argument that is itself a command line.
//! - `inline` finds secrets inside one text, such as a URL's password or one of the `tokens`.

mod bytes;
mod candidates;
mod command;
mod inline;
mod json;
mod names;
mod prefilter;
mod shell;
#[cfg(test)]
mod tests;
mod tokens;
mod tools;

use std::ops::Range;
use std::rc::Rc;
use std::str::FromStr;

use agent_base::bounded_regex;
use agent_common::kind::Kind;
use regex_automata::meta::{Config, Regex};

use crate::bytes::{Text, file_name};
use crate::detail::Detail;
use crate::event::Event;
use crate::process::{Actor, Args, Process, Program};

const PLACEHOLDER: &[u8] = b"[redacted]";
const CACHED_ACTORS: usize = 64;

/// A value of `--redact`.
#[derive(Clone, Debug, PartialEq)]
pub enum Redaction {
    /// Hide the secrets that the agent recognises by itself. This is the default.
    Secrets,
    /// Turns `Secrets` off.
    None,
    /// Also hide what a regular expression matches.
    Expression(Expression),
}

/// A user's regular expression. It is matched against the arguments, joined by spaces.
#[derive(Clone, Debug)]
pub struct Expression {
    text: String,
    regex: Regex,
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl FromStr for Redaction {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let config = Config::new().hybrid_cache_capacity(64 << 10);
        match &*text.to_ascii_lowercase() {
            "secrets" => Ok(Self::Secrets),
            "none" | "off" => Ok(Self::None),
            _ => match bounded_regex::compile(text, "", config) {
                Ok(regex) => Ok(Self::Expression(Expression { text: text.into(), regex })),
                Err(cause) => Err(format!(
                    "bad redaction `{text:.80}`: {cause}, expected secrets, none or a regular expression"
                )),
            },
        }
    }
}

impl Redaction {
    /// Combines the command line's values with the configuration file's. Expressions add up.
    /// `secrets` or `none` on the command line overrides the file, and `secrets` wins within a
    /// list.
    pub fn resolve(flags: Vec<Self>, file: Vec<Self>) -> Vec<Self> {
        let keyword_in = |list: &[Self]| {
            [Self::Secrets, Self::None].into_iter().find(|keyword| list.contains(keyword))
        };
        let secrets =
            (keyword_in(&flags).or(keyword_in(&file)) != Some(Self::None)).then_some(Self::Secrets);
        let expressions =
            flags.into_iter().chain(file).filter(|it| matches!(it, Self::Expression(_)));
        secrets.into_iter().chain(expressions).collect()
    }
}

/// Makes copies of events in which each secret is replaced by `[redacted]`.
pub struct Redactor {
    hides_secrets: bool,
    expressions: Vec<Regex>,
    /// A cache of redacted actors, indexed by serial number modulo its size.
    actors: Vec<Option<Rc<Actor>>>,
}

impl Redactor {
    /// Returns `None` if `redactions` hide nothing.
    pub fn new(redactions: &[Redaction]) -> Option<Self> {
        let regex = |it: &Redaction| match it {
            Redaction::Expression(expression) => Some(expression.regex.clone()),
            _ => None,
        };
        let expressions: Vec<_> = redactions.iter().filter_map(regex).collect();
        let hides_secrets = redactions.contains(&Redaction::Secrets);
        (hides_secrets || !expressions.is_empty()).then(|| Self {
            hides_secrets,
            expressions,
            actors: vec![None; CACHED_ACTORS],
        })
    }

    /// Returns a redacted copy, or `None` if the event has nothing to hide.
    #[inline]
    pub fn redacted(&mut self, event: &Event) -> Option<Box<Event>> {
        let has_free_text = match &event.detail {
            Detail::Exec(context) => {
                context.variables.count > 0
                    && self.hide(b"", &context.variables.text.bytes).is_some()
            }
            Detail::File { .. } => matches!(event.kind, Kind::FileWrite | Kind::Sysctl),
            detail => matches!(
                detail,
                Detail::Command { .. } | Detail::Mount { .. } | Detail::Lifecycle(_)
            ),
        };
        (has_free_text || self.has_secret(&event.actor)).then(|| self.copy(event).into())
    }

    /// As [`Self::redacted`], for an alert, which has every ancestor's arguments.
    pub fn redacted_alert(&mut self, event: &Event) -> Event {
        let mut event = self.copy(event);
        let ancestors = event.actor.ancestors.iter().enumerate();
        let ancestors =
            ancestors.map(|(index, it)| if index == 0 { it.clone() } else { self.process(it) });
        event.actor = Actor { ancestors: ancestors.collect(), ..(*event.actor).clone() }.into();
        event
    }

    fn copy(&mut self, event: &Event) -> Event {
        let mut event = Event { actor: self.actor(&event.actor), ..event.clone() };
        let in_text = |text: &mut Text| {
            if let Some(clean) = self.hide(b"", &text.bytes) {
                text.bytes = clean;
            }
        };
        match &mut event.detail {
            Detail::Exec(context) => in_text(&mut context.variables.text),
            Detail::File { second, .. } if matches!(event.kind, Kind::FileWrite | Kind::Sysctl) => {
                in_text(second)
            }
            Detail::Mount { source, .. } => in_text(source),
            // An allowlist's entry may be a whole command line.
            Detail::Lifecycle(lifecycle) => {
                for part in &mut lifecycle.weakened {
                    if let Some(clean) = self.hide(b"", part.as_bytes()) {
                        *part = String::from_utf8_lossy(&clean).into();
                    }
                }
            }
            Detail::Command { program, args, .. } => {
                if let Some(clean) = self.args(file_name(&program.bytes), args) {
                    *args = clean;
                }
                // An exec often fails because a whole command line was passed as the program's
                // name.
                in_text(program);
            }
            _ => {}
        }
        event
    }

    /// Checks the process and its parent, because events don't show other ancestors' arguments.
    #[inline]
    fn has_secret(&self, actor: &Actor) -> bool {
        self.redacted_args(&actor.process).is_some()
            || actor.parent().is_some_and(|parent| self.redacted_args(parent).is_some())
    }

    /// Each program is searched once, and its forks and events share the result.
    #[inline]
    fn redacted_args<'a>(&self, process: &'a Process) -> Option<&'a Args> {
        let program = process.program.as_deref()?;
        let search = || self.args(&program.name, &program.args).map(Box::new);
        program.redacted_args.get_or_init(search).as_deref()
    }

    /// Returns the actor with its own and its parent's arguments redacted.
    pub fn actor(&mut self, actor: &Rc<Actor>) -> Rc<Actor> {
        if !self.has_secret(actor) {
            return actor.clone();
        }
        let slot = actor.serial as usize % CACHED_ACTORS;
        if let Some(known) = self.actors[slot].as_ref().filter(|known| known.serial == actor.serial)
        {
            return known.clone();
        }
        let ancestors = actor.ancestors.iter().enumerate();
        let ancestors =
            ancestors.map(|(index, it)| if index == 0 { self.process(it) } else { it.clone() });
        let clean = Actor {
            process: self.process(&actor.process),
            ancestors: ancestors.collect(),
            ..(**actor).clone()
        };
        self.actors[slot].insert(Rc::new(clean)).clone()
    }

    fn process(&self, process: &Rc<Process>) -> Rc<Process> {
        match process.program.as_deref().zip(self.redacted_args(process)) {
            Some((program, args)) => {
                let program = Program { args: args.clone(), ..program.clone() };
                Rc::new(Process { program: Some(Rc::new(program)), ..(**process).clone() })
            }
            None => process.clone(),
        }
    }

    fn args(&self, program: &[u8], args: &Args) -> Option<Args> {
        let bytes = self.hide(program, &args.text.bytes)?;
        Some(Args { text: Text { bytes, truncated: args.text.truncated }, ..*args })
    }

    /// Redacts NUL-separated `args` without changing their number, or returns `None` if they have
    /// no secret. `program` is the executable's file name.
    fn hide(&self, program: &[u8], args: &[u8]) -> Option<Vec<u8>> {
        let (text, mut secrets) = (args.strip_suffix(&[0]).unwrap_or(args), Vec::new());
        if self.hides_secrets
            && (prefilter::may_have_secret(text) || prefilter::is_renamed_tool(program, text))
        {
            secrets = command::in_arguments(program, text);
        }
        if !self.expressions.is_empty() {
            self.add_matches(text, &mut secrets);
        }
        (!secrets.is_empty()).then(|| replaced(args, secrets))
    }

    /// Adds the capture groups of each match, or the whole match if the expression has no groups.
    fn add_matches(&self, args: &[u8], secrets: &mut Vec<Range<usize>>) {
        let text: Vec<u8> = args.iter().map(|&byte| if byte == 0 { b' ' } else { byte }).collect();
        for regex in self.expressions.iter().filter(|regex| regex.is_match(&text[..])) {
            for found in regex.captures_iter(&text[..]) {
                let groups = found.iter().skip(usize::from(found.group_len() > 1));
                secrets.extend(groups.flatten().map(|span| span.range()));
            }
        }
    }
}

/// Replaces each range with the placeholder. NUL bytes stay, because they separate arguments.
fn replaced(args: &[u8], mut secrets: Vec<Range<usize>>) -> Vec<u8> {
    secrets.sort_unstable_by_key(|range| range.start);
    let (mut secrets, mut hidden_until) = (secrets.into_iter().peekable(), 0);
    let (mut clean, mut was_hidden) = (Vec::with_capacity(args.len()), false);
    for (index, &byte) in args.iter().enumerate() {
        while let Some(secret) = secrets.next_if(|secret| secret.start <= index) {
            hidden_until = hidden_until.max(secret.end);
        }
        let is_hidden = index < hidden_until && byte != 0;
        match (is_hidden, std::mem::replace(&mut was_hidden, is_hidden)) {
            (true, true) => {}
            (true, false) => clean.extend_from_slice(PLACEHOLDER),
            (false, _) => clean.push(byte),
        }
    }
    clean
}

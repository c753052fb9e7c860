//! Takes secrets out of arguments, after the rules have seen them and before any sink does.

use std::ops::Range;
use std::rc::Rc;
use std::str::FromStr;

use regex_automata::meta::{Config, Regex};

use crate::bounded_regex;
use crate::event::{Actor, Args, Detail, Event, Process, Program, Text};

const MARK: &[u8] = b"[redacted]";
const PRESET: &str = "secrets";
const CACHED_ACTORS: usize = 64;

/// The ends of names whose values are secret.
const SECRET_NAME: &str = r"(?:pass(?:word|wd|phrase)|(?:\b|_)pass|_pwd|secret|token|(?:api|access|secret|private)[_-]?key|credentials?)";
/// A word of a shell command that is itself one argument.
const INNER_VALUE: &str = r#"("[^"\x00]*"|'[^'\x00]*'|[^\s\x00&]+)"#;

/// Over arguments that are each ended by a zero byte. The group is the secret.
fn usual_secrets() -> Vec<String> {
    vec![
        format!(r"(?i)(?:^|\x00)(?:-[\w.-]*{SECRET_NAME}[=\x00]|[\w.-]*{SECRET_NAME}=)([^\x00]+)"),
        format!(r#"(?i){SECRET_NAME}["']?(?:=|: ?){INNER_VALUE}"#),
        format!(r"(?i)\s-[\w.-]*{SECRET_NAME} +{INNER_VALUE}"),
        r"://[^/\s\x00:@]*:([^/\s\x00]+)@".into(),
        r"(?i)\b(?:bearer|authorization: *\w+) +([\w.~+/=-]+)".into(),
        r"[\s\x00](?:-u|--user|--proxy-user)[\s\x00=][^\s\x00:]+:([^\s\x00]*[^\s\x00\d][^\s\x00]*)".into(),
        r"(?s)\b(?:mysql\w*|mariadb[\w-]*)\b.*?\x00-p([^\x00]+)".into(),
        format!(r"\b(?:mysql\w*|mariadb[\w-]*)\b[^\x00]*? -p{INNER_VALUE}"),
        format!(r"\bsshpass(?:\x00-p\x00?([^\x00]+)| -p ?{INNER_VALUE})"),
        r"\b(A[KS]IA[0-9A-Z]{16}|gh[pousr]_\w{20,}|github_pat_\w{20,}|xox[abprs]-[\w-]{10,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)".into(),
    ]
}

/// `secrets`, or a regular expression over the command line.
#[derive(Clone, Debug)]
pub struct Redaction {
    text: String,
    regexes: Vec<Regex>,
}

impl PartialEq for Redaction {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl FromStr for Redaction {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = |cause| {
            format!(
                "bad redaction `{text:.80}`: {cause}, expected {PRESET} or a regular expression"
            )
        };
        let config = Config::new().hybrid_cache_capacity(64 << 10);
        let compile = |it: &String| bounded_regex::compile(it, "", config.clone()).map_err(bad);
        let patterns = if text == PRESET { usual_secrets() } else { vec![text.into()] };
        Ok(Self {
            text: text.into(),
            regexes: patterns.iter().map(compile).collect::<Result<_, _>>()?,
        })
    }
}

impl Redaction {
    /// A match's groups, or the whole match if the expression has none.
    fn find(&self, args: &[u8], secrets: &mut Vec<Range<usize>>) {
        let spaced: Vec<u8>;
        let text = if self.text == PRESET {
            args
        } else {
            spaced = args.iter().map(|&byte| if byte == 0 { b' ' } else { byte }).collect();
            &spaced
        };
        for regex in self.regexes.iter().filter(|regex| regex.is_match(text)) {
            for found in regex.captures_iter(text) {
                let groups = found.iter().skip(usize::from(found.group_len() > 1));
                secrets.extend(groups.flatten().map(|span| span.range()));
            }
        }
    }
}

pub struct Redactor {
    redactions: Vec<Redaction>,
    actors: Vec<Option<Rc<Actor>>>,
}

impl Redactor {
    pub fn new(redactions: &[Redaction]) -> Option<Self> {
        (!redactions.is_empty())
            .then(|| Self { redactions: redactions.into(), actors: vec![None; CACHED_ACTORS] })
    }

    pub fn redacted(&mut self, event: &Event) -> Event {
        let mut event = Event { actor: self.actor(&event.actor), ..event.clone() };
        if let Detail::Command { args, .. } = &mut event.detail
            && let Some(clean) = self.args(args)
        {
            *args = clean;
        }
        event
    }

    pub fn actor(&mut self, actor: &Actor) -> Rc<Actor> {
        let slot = actor.serial as usize % CACHED_ACTORS;
        if let Some(known) = self.actors[slot].as_ref().filter(|known| known.serial == actor.serial)
        {
            return known.clone();
        }
        // Of the ancestors, only the parent shows its arguments.
        let ancestors = actor.ancestors.iter().enumerate();
        let ancestors =
            ancestors.map(|(index, it)| if index == 0 { self.process(it) } else { it.clone() });
        let clean = Actor {
            process: self.process(&actor.process),
            ancestors: ancestors.collect(),
            ..actor.clone()
        };
        self.actors[slot].insert(Rc::new(clean)).clone()
    }

    fn process(&self, process: &Rc<Process>) -> Rc<Process> {
        let clean = |program: &Program| {
            Some(Program { args: self.args(&program.args)?, ..program.clone() })
        };
        match process.program.as_deref().and_then(clean) {
            Some(program) => {
                Rc::new(Process { program: Some(Rc::new(program)), ..(**process).clone() })
            }
            None => process.clone(),
        }
    }

    /// `None` if they have no secret. Their number stays the same.
    fn args(&self, args: &Args) -> Option<Args> {
        let (bytes, mut secrets) = (&args.text.bytes, Vec::new());
        let unterminated = bytes.strip_suffix(&[0]).unwrap_or(bytes);
        self.redactions.iter().for_each(|redaction| redaction.find(unterminated, &mut secrets));
        secrets.first()?;
        let mut is_secret = vec![false; bytes.len()];
        secrets.into_iter().for_each(|range| is_secret[range].fill(true));
        let (mut clean, mut was_hidden) = (Vec::new(), false);
        for (&byte, is_secret) in bytes.iter().zip(is_secret) {
            let is_hidden = is_secret && byte != 0;
            match (is_hidden, std::mem::replace(&mut was_hidden, is_hidden)) {
                (true, true) => {}
                (true, false) => clean.extend_from_slice(MARK),
                (false, _) => clean.push(byte),
            }
        }
        Some(Args { text: Text { bytes: clean, truncated: args.text.truncated }, ..*args })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Arguments are parted by `|`, and `#` stands for the mark.
    fn redact(redaction: &str, line: &str) -> String {
        let args = Args::of(Text {
            bytes: format!("{line}|").replace('|', "\0").into(),
            truncated: false,
        });
        let clean =
            Redactor::new(&[redaction.parse().unwrap()]).unwrap().args(&args).unwrap_or(args);
        let words: Vec<_> = clean.iter().map(String::from_utf8_lossy).collect();
        words.join("|").replace("[redacted]", "#")
    }

    #[test]
    fn the_usual_secrets_go_and_the_rest_stays() {
        for (line, expected) in [
            ("app|--password|a b|--token=x|-v", "app|--password|#|--token=#|-v"),
            (
                "env|DB_PASSWORD=a b|AWS_SECRET_ACCESS_KEY=k|app",
                "env|DB_PASSWORD=#|AWS_SECRET_ACCESS_KEY=#|app",
            ),
            (
                "sh|-c|app --api-key 'a b' && run token=t&x=1",
                "sh|-c|app --api-key # && run token=#&x=1",
            ),
            ("git|clone|https://me:p@ss@example.test/a", "git|clone|https://me:#@example.test/a"),
            (
                "curl|-H|Authorization: Bearer abc.def|-u|me:pw",
                "curl|-H|Authorization: Bearer #|-u|me:#",
            ),
            ("mysql|-uroot|-pa b|db", "mysql|-uroot|-p#|db"),
            ("sshpass|-p|pw|ssh|-p|22", "sshpass|-p|#|ssh|-p|22"),
        ] {
            assert_eq!(redact(PRESET, line), expected);
        }
        for harmless in
            ["mkdir|-p|a", "docker|run|-u|0:0|--password-stdin|--bypass|x", "cat|/etc/passwd|token"]
        {
            assert_eq!(redact(PRESET, harmless), harmless);
        }
    }

    #[test]
    fn an_expression_hides_its_groups_or_its_whole_match() {
        assert_eq!(redact(r"--pin (\d+)", "app|--pin|1234|5"), "app|--pin|#|5");
        assert_eq!(redact(r"key-\w+ \w+$", "app|key-a|b"), "app|#|#");
        assert!("(".parse::<Redaction>().unwrap_err().contains("unclosed group"));
    }
}

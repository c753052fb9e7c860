//! What an alert adds to the event that raised it.

use std::fmt;
use std::sync::Arc;

use agent_base::messages::{counted, printable};

pub use rsigma_parser::Level;

use crate::attack::{TACTICS, Tactic};

/// Every level, lowest first.
pub const LEVELS: [Level; 5] =
    [Level::Informational, Level::Low, Level::Medium, Level::High, Level::Critical];

/// What a rule says about itself.
#[derive(Debug)]
pub struct RuleInfo {
    /// Its `id`, or else its `name`, or else its title.
    pub id: String,
    /// What alerts call it.
    pub title: String,
    /// Who wrote it, if it says.
    pub author: Option<String>,
    /// How severe a match is.
    pub level: Level,
    /// What it detects, if it says.
    pub description: Option<String>,
    /// The terms of its use, if it says.
    pub license: Option<String>,
    /// Links for further reading.
    pub references: Vec<String>,
    /// As in `attack.t1059.004`.
    pub tags: Vec<String>,
    /// `builtin`, or its file.
    pub origin: Arc<str>,
}

impl RuleInfo {
    /// The origin of the rules that come with the agent.
    pub const BUILTIN: &str = agent_base::yaml_files::BUILTIN;

    /// For an alert that comes from a policy or a scan, and not from a Sigma rule.
    pub fn own(id: String, title: &str, level: Level, origin: &str) -> Self {
        Self {
            id,
            title: title.into(),
            author: None,
            level,
            description: None,
            license: None,
            references: Vec::new(),
            tags: Vec::new(),
            origin: origin.into(),
        }
    }

    /// Whether it comes with the agent.
    pub fn is_builtin(&self) -> bool {
        &*self.origin == Self::BUILTIN
    }

    /// The level as a number. ECS leaves the scale open, so these are the figures of Elastic's own
    /// rules.
    pub fn severity(&self) -> u8 {
        match self.level {
            Level::Informational => 0,
            Level::Low => 21,
            Level::Medium => 47,
            Level::High => 73,
            Level::Critical => 99,
        }
    }

    fn attack_tags(&self) -> impl Iterator<Item = &str> {
        self.tags.iter().filter_map(|tag| tag.strip_prefix("attack."))
    }

    /// The ATT&CK techniques among its tags, as in `T1059` and `T1059.004`.
    pub fn techniques(&self) -> impl Iterator<Item = String> {
        let is_technique = |tag: &&str| tag.starts_with(['t', 'T']) && has_digits(tag);
        self.attack_tags().filter(is_technique).map(str::to_ascii_uppercase)
    }

    /// The ATT&CK tactics among its tags.
    pub fn tactics(&self) -> impl Iterator<Item = &'static Tactic> {
        let tags = self.attack_tags().map(|tag| tag.replace('_', "-").to_ascii_lowercase());
        tags.filter_map(|tag| TACTICS.iter().find(|it| it.tag == tag))
    }
}

fn has_digits(tag: &str) -> bool {
    tag.contains(|character: char| character.is_ascii_digit())
}

/// What came of killing the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kill {
    /// It was sent `SIGKILL`.
    Killed,
    /// It had ended already.
    Gone,
    /// It couldn't be signalled.
    Failed,
}

impl Kill {
    /// As `alert.kill` shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Killed => "killed",
            Self::Gone => "gone",
            Self::Failed => "failed",
        }
    }
}

/// What an alert adds to the event that raised it.
#[derive(Clone, Debug)]
pub struct Alert {
    /// The rule that matched.
    pub rule: Arc<RuleInfo>,
    /// How many matches of the rule it stands for.
    pub count: u64,
    /// It sums up the repeats of an earlier alert.
    pub is_repeat: bool,
    /// What a correlation counted or worked out.
    pub measured: Option<f64>,
    /// What came of `--kill`, if that applied.
    pub kill: Option<Kill>,
}

impl Alert {
    /// For a single match.
    pub fn once(rule: RuleInfo) -> Self {
        Self { rule: rule.into(), count: 1, is_repeat: false, measured: None, kill: None }
    }
}

/// For people, as in `HIGH Reverse shell (3 more times)`.
impl fmt::Display for Alert {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let level = self.rule.level.as_str().to_uppercase();
        write!(out, "{level} {}", printable(&self.rule.title))?;
        if let Some(author) = self.rule.author.as_ref().filter(|_| !self.rule.is_builtin()) {
            write!(out, ", by {}", printable(author))?;
        }
        if self.is_repeat {
            write!(out, " ({})", counted(self.count as usize, "more time"))?;
        }
        self.kill.map_or(Ok(()), |kill| write!(out, " (kill: {})", kill.name()))
    }
}

//! A story in words. Every text from a recording has its control characters escaped here.

use std::fmt;

use crate::entry::{Entry, Mark, address, user_of, word};
use crate::tree::Node;
use crate::{Story, at, text};

/// As [`word`], for text that has spaces by nature.
fn phrase(text: &str) -> String {
    let words = text.split(' ').filter(|it| !it.is_empty());
    Vec::from_iter(words.map(word)).join(" ")
}

impl Mark {
    pub fn title(&self) -> String {
        let times = if self.count > 1 { format!(" ({} times)", self.count) } else { String::new() };
        format!("{} {}{times}", word(&self.level.to_uppercase()), phrase(&self.name))
    }
}

impl Entry {
    /// The day, and the time to the millisecond.
    pub fn day_and_time(&self) -> [String; 2] {
        let (day, time) = self.time.split_once('T').unwrap_or_default();
        [day, time.get(..12).unwrap_or(time)].map(word)
    }

    /// The action, the user, the process, and what it did.
    pub fn columns(&self) -> [String; 4] {
        let name = self.name.as_deref().map_or("?".into(), word);
        let error = self.error.as_deref().map(|it| format!(" failed: {}", word(it)));
        [
            word(&self.action),
            self.user.as_deref().map(word).unwrap_or_default(),
            self.pid.map(|pid| format!("{name}[{pid}]")).unwrap_or_default(),
            (self.summary.clone() + &error.unwrap_or_default()).trim_start().into(),
        ]
    }
}

impl Node {
    /// As in `1140 root`.
    pub fn label(&self) -> String {
        let parts = [self.pid.map(|it| it.to_string()), self.user.as_deref().map(word)];
        Vec::from_iter(parts.into_iter().flatten()).join(" ")
    }
}

impl Story {
    pub(crate) fn title(&self) -> String {
        let field = |name| text(&self.subject, name);
        match field("rule.name") {
            Some(name) => format!(
                "{} {}",
                word(&field("rule.level").unwrap_or("alert").to_uppercase()),
                phrase(name)
            ),
            None => format!("Event {}", word(field("event.action").unwrap_or_default())),
        }
    }

    fn person(&self) -> Option<String> {
        let login = &self.login;
        let (id, user) = (word(text(login, "id")?), user_of(login));
        let now = user_of(&self.subject).filter(|it| user.as_ref().is_some_and(|user| user != it));
        let parts = [
            Some(user.as_deref().map_or("nobody known".into(), word)),
            address(&login["source"]).map(|it| format!("from {it}")),
            text(login, "tty").map(|it| format!("on {}", word(it))),
            now.map(|it| format!("as {}", word(&it))),
        ];
        Some(format!("{}, session {id}", Vec::from_iter(parts.into_iter().flatten()).join(" ")))
    }

    /// The heading's lines, each with its label.
    pub(crate) fn facts(&self) -> Vec<(&'static str, String)> {
        let fields = |names: &[&str]| {
            let values = names.iter().map(|name| at(&self.subject, name));
            let values =
                values.flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
            Some(Vec::from_iter(values.filter_map(|it| it.as_str().map(phrase))).join(", "))
                .filter(|it| !it.is_empty())
        };
        let entered =
            (*at(&self.subject, "container.is_exec") == true).then_some(", entered by exec");
        let container = fields(&[
            "container.name",
            "container.image.name",
            "container.image.tag",
            "container.id",
        ]);
        let what = self.timeline.iter().find(|it| it.is_subject).map(Entry::columns);
        let all = [
            ("Why", fields(&["rule.description"])),
            ("What", what.map(|[action, _, _, summary]| format!("{action} {summary}"))),
            ("When", fields(&["@timestamp"])),
            ("Host", fields(&["host.name"])),
            ("Login", self.person().or(Some("none".into()))),
            ("Container", container.map(|it| it + entered.unwrap_or_default())),
            ("Pod", fields(&["orchestrator.namespace", "orchestrator.resource.name"])),
            ("ATT&CK", fields(&["threat.tactic.name", "threat.technique.id"])),
            ("Id", fields(&["event.id"])),
        ];
        all.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
    }

    pub(crate) fn timeline_title(&self) -> String {
        format!("Timeline of {}", phrase(&self.scope.title()))
    }

    /// What the timeline lacks.
    pub(crate) fn gaps(&self) -> impl Iterator<Item = String> {
        let Self { omitted, lost, .. } = *self;
        let omitted = (omitted > 0).then(|| {
            format!(
                "Lines that are farther off in time are left out: {omitted}. --limit shows more."
            )
        });
        let lost = (lost > 0).then(|| {
            format!(
                "Events that the agent has lost since this timeline began, of any process: {lost}."
            )
        });
        omitted.into_iter().chain(lost)
    }
}

impl fmt::Display for Story {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{}", self.title())?;
        self.facts()
            .iter()
            .try_for_each(|(label, value)| writeln!(out, "  {label:<10} {value}"))?;
        if !self.tree.is_empty() {
            writeln!(out, "\nProcesses")?;
        }
        for (depth, node) in self.tree.iter().enumerate() {
            let branch = if depth == 0 { String::new() } else { "  ".repeat(depth - 1) + "└ " };
            writeln!(out, "  {branch}{}  {}", node.label(), node.command())?;
        }
        writeln!(out, "\n{}, in UTC", self.timeline_title())?;
        let mut last_day = String::new();
        for entry in &self.timeline {
            let ([day, time], [action, user, process, summary]) =
                (entry.day_and_time(), entry.columns());
            if day != last_day {
                writeln!(out, "  {day}")?;
                last_day = day;
            }
            let sign = match (entry.is_subject, entry.alerts.is_empty()) {
                (true, _) => '>',
                (false, false) => '!',
                (false, true) => ' ',
            };
            writeln!(out, "{sign} {time} {action:<12} {user:<8} {process:<18} {summary}")?;
            for alert in &entry.alerts {
                writeln!(
                    out,
                    "{sign} {:12} ALERT {}  id {}",
                    "",
                    alert.title(),
                    word(alert.id.as_deref().unwrap_or("-"))
                )?;
            }
        }
        self.gaps().try_for_each(|gap| writeln!(out, "{gap}"))
    }
}

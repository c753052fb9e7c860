//! Picks events out of the agent's output, and checks their fields.

use std::ops::Deref;

use base64::Engine;
use serde_json::Value;

pub struct Events(Vec<Value>);

impl Deref for Events {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.0
    }
}

impl Events {
    /// Every line must be valid JSON.
    pub fn parse(lines: &str) -> Self {
        Self(
            lines
                .lines()
                .map(|line| {
                    serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))
                })
                .collect(),
        )
    }

    /// Those whose field has this value.
    pub fn with(&self, field: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        Self(self.iter().filter(|event| *event.at(field) == value).cloned().collect())
    }

    /// Those that are of the first sort, and the rest.
    pub fn split(self, is_first: impl Fn(&Value) -> bool) -> (Self, Self) {
        let (first, rest) = self.0.into_iter().partition(is_first);
        (Self(first), Self(rest))
    }

    pub fn without(self, field: &str, value: &str) -> Self {
        Self(self.0.into_iter().filter(|event| event.at(field) != value).collect())
    }

    pub fn action(&self, action: &str) -> Self {
        self.with("event.action", action)
    }

    pub fn of(&self, pid: u32, action: &str) -> Self {
        self.with("process.pid", pid).action(action)
    }

    /// The one such event.
    #[track_caller]
    pub fn one(&self, pid: u32, action: &str) -> Value {
        let found = self.of(pid, action);
        assert_eq!(
            found.len(),
            1,
            "{action} events of {pid}: {:?}; its events: {:?}",
            found.0,
            self.with("process.pid", pid).column("event.action")
        );
        found[0].clone()
    }

    pub fn column(&self, field: &str) -> Vec<Value> {
        self.iter().map(|event| event.at(field).clone()).collect()
    }
}

pub trait Fields {
    /// By dotted name; null if absent.
    fn at(&self, field: &str) -> &Value;
    fn number(&self, field: &str) -> u64;
    fn text(&self, field: &str) -> &str;
    fn base64(&self, field: &str) -> Vec<u8>;
    /// The object in the list `field` whose `key` is `name`.
    fn row(&self, field: &str, key: &str, name: &str) -> &Value;
    /// Asserts each field of `expected`, by dotted name. Null stands for absent.
    fn has(&self, expected: Value);
}

impl Fields for Value {
    fn at(&self, field: &str) -> &Value {
        let steps = field.split('.').filter(|step| !step.is_empty());
        steps.fold(self, |value, step| {
            step.parse::<usize>().map_or_else(|_| &value[step], |index| &value[index])
        })
    }

    #[track_caller]
    fn number(&self, field: &str) -> u64 {
        self.at(field).as_u64().unwrap_or_else(|| panic!("no number {field} in {self}"))
    }

    #[track_caller]
    fn text(&self, field: &str) -> &str {
        self.at(field).as_str().unwrap_or_else(|| panic!("no text {field} in {self}"))
    }

    #[track_caller]
    fn base64(&self, field: &str) -> Vec<u8> {
        base64::engine::general_purpose::STANDARD.decode(self.text(field)).unwrap()
    }

    #[track_caller]
    fn row(&self, field: &str, key: &str, name: &str) -> &Value {
        let found = self.at(field).as_array().into_iter().flatten().find(|row| row[key] == name);
        found.unwrap_or_else(|| panic!("no {name} among {field} in {self}"))
    }

    #[track_caller]
    fn has(&self, expected: Value) {
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(self.at(field), value, "{field} in {self}");
        }
    }
}

//! The names that select kinds of event, as in `--events`.

use std::str::FromStr;

use agent_common::kind::{Kind, Kinds, Shown};

fn names_of(shown: Shown) -> String {
    Kind::events()
        .filter(|kind| kind.spec().shown == shown)
        .map(Kind::name)
        .collect::<Vec<_>>()
        .join(", ")
}

/// The kinds that `default` stands for.
pub fn default_events() -> Kinds {
    Kind::events().filter(|kind| kind.spec().shown == Shown::ByDefault).collect()
}

/// The help text of `--events`.
pub fn events_help() -> String {
    format!(
        "The events to report. `default` stands for {}, less routine connects and credential changes. `all` adds {}. `none` leaves only alerts",
        names_of(Shown::ByDefault),
        names_of(Shown::OnRequest)
    )
}

/// One event, or `default`, `all` or `none`.
#[derive(Clone, Copy, Debug)]
pub struct EventName(pub Kinds);

impl EventName {
    /// The kinds that it asks for in full. `default` leaves out their routine events.
    pub fn in_full(self) -> Kinds {
        if self.0 == default_events() { Kinds::default() } else { self.0 }
    }
}

impl FromStr for EventName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let kinds = match &*name.trim().to_ascii_lowercase() {
            "all" => Some(Kind::events().collect()),
            "none" => Some(Kinds::default()),
            "default" => Some(default_events()),
            // A socket that listens without a bind is given a port as well.
            "bind" => Some(Kinds::of(&[Kind::Bind, Kind::Listen])),
            name => Kind::events().find(|kind| kind.name() == name).map(|kind| Kinds::of(&[kind])),
        };
        kinds.map(Self).ok_or_else(|| {
            format!(
                "unknown event `{name}`, expected all, default, none, {}, {}",
                names_of(Shown::ByDefault),
                names_of(Shown::OnRequest)
            )
        })
    }
}

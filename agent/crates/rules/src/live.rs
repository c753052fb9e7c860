//! Reads a live event's fields for rules, with the same getters that write its JSON.

use agent_common::kind::Kind;
use agent_event::fields::{Getter, HOST_OBJECTS};
use agent_event::timestamp::Timestamps;
use agent_event::{Event, Process, Text, json};

use crate::field::{Part, Relation, Table, View};
use crate::subject::Subject;
use crate::values::Values;

impl Subject for Event {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn time_ns(&self) -> u64 {
        self.time_ns
    }

    fn provenance(&self, relation: Relation) -> Vec<u16> {
        match relation {
            Relation::Own => vec![self.actor.process.provenance()],
            Relation::Parent => Vec::from_iter(self.actor.parent().map(Process::provenance)),
            Relation::Ancestors => {
                let known = self.actor.ancestors.iter().filter(|it| it.executable_path().is_some());
                known.map(|ancestor| ancestor.provenance()).collect()
            }
        }
    }

    #[inline(always)]
    fn lacks(&self, part: &Part) -> bool {
        match part.table {
            Table::Event(field) => lacks(&field.get, self),
            Table::Actor(field) => lacks(&field.get, &self.actor),
            Table::Ancestors(_) => false,
        }
    }

    #[inline]
    fn read(&self, part: &Part, values: &mut Values) {
        match part.table {
            _ if self.actor.has_no_process() && needs_process(part) => {}
            Table::Event(field) => read(&field.get, self, part.view, values),
            Table::Actor(field) => read(&field.get, &self.actor, part.view, values),
            Table::Ancestors(field) => {
                for ancestor in self.actor.ancestors.iter() {
                    read(&field.get, ancestor, part.view, values);
                }
            }
        }
    }
}

#[cold]
fn needs_process(part: &Part) -> bool {
    match part.table {
        Table::Event(_) => part.name.starts_with("process."),
        _ => !HOST_OBJECTS.contains(&part.name.split('.').next().unwrap_or_default()),
    }
}

#[inline(always)]
fn lacks<S>(getter: &Getter<S>, subject: &S) -> bool {
    match getter {
        Getter::Flag(get) => !get(subject),
        Getter::Word(get) => get(subject).is_none(),
        Getter::Bytes(get) => get(subject).is_none(),
        Getter::OptionalPath(get) => get(subject).is_none(),
        Getter::Args(get) => get(subject).is_none(),
        Getter::MadeList(get) => get(subject).is_empty(),
        _ => false,
    }
}

/// The fields that most rules are about are read without a further call.
#[inline(always)]
fn read<S>(getter: &Getter<S>, subject: &S, view: View, values: &mut Values) {
    match getter {
        Getter::OptionalPath(get) if view == View::Plain => {
            get(subject).into_iter().for_each(|path| values.push(&path.bytes));
        }
        _ => _ = try_read(getter, subject, view, values),
    }
}

/// Returns `None` if the event doesn't have the field.
fn try_read<S>(getter: &Getter<S>, subject: &S, view: View, values: &mut Values) -> Option<()> {
    let text = |text: &Text, values: &mut Values| match view {
        View::Truncated if text.truncated => values.push_flag(true),
        View::Truncated => {}
        _ => values.push(&text.bytes),
    };
    match getter {
        Getter::Flag(get) => get(subject).then(|| values.push_flag(true))?,
        Getter::Number(get) => values.push(itoa::Buffer::new().format(get(subject)?).as_bytes()),
        Getter::Id(get) => values.push(itoa::Buffer::new().format(get(subject)?).as_bytes()),
        Getter::Word(get) => values.push(get(subject)?.as_bytes()),
        Getter::Words(get) => get(subject).iter().for_each(|word| values.push(word.as_bytes())),
        Getter::Made(get) => values.push(get(subject)?.as_bytes()),
        Getter::MadeList(get) => get(subject).iter().for_each(|item| values.push(item.as_bytes())),
        Getter::Bytes(get) => values.push(get(subject)?),
        Getter::Path(get) => match get(subject) {
            Some(path) => text(path, values),
            None => values.has_null |= view == View::Plain,
        },
        Getter::OptionalPath(get) => text(get(subject)?, values),
        Getter::Args(get) | Getter::CommandLine(get) => {
            let args = get(subject)?;
            match view {
                View::Truncated => text(&args.text, values),
                View::Joined if args.text.bytes.is_empty() => {}
                View::Joined => values.push_with(|out| args.join_into(out)),
                _ => args.iter().for_each(|argument| values.push(argument)),
            }
        }
        Getter::Ip(get) => get(subject).map(|ip| values.push_with(|out| json::address(out, ip)))?,
        Getter::Time(get) => values.push(&Timestamps::default().format(get(subject))),
        Getter::NullObject(get) if get(subject) => values.has_null = true,
        Getter::NullObject(_) => values.push(b""),
        Getter::Ancestors(_) => {}
    }
    Some(())
}

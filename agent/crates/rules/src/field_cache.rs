//! Reads an event's fields on demand, applies their views, and caches the values.

use std::sync::Arc;

use agent_common::kind::Kind;
use agent_event::{file_name, names};

use crate::field::{FieldId, Part, Relation, View};
use crate::provenance::RootOnly;
use crate::subject::Subject;
use crate::values::{Fields, Values};

#[derive(Default)]
struct Slot {
    /// The original values and the lower-case ones, each with the number of the event that they are
    /// from.
    cases: [(u64, Values); 2],
}

/// Caches the current event's field values. It is reused from event to event, so that each field is
/// read once and nothing is allocated.
pub struct FieldCache {
    slots: Vec<Slot>,
    spare: Values,
    subjects: u64,
    pub(crate) root_only: Arc<RootOnly>,
}

impl Default for FieldCache {
    fn default() -> Self {
        let slots = FieldId::all().map(|_| Slot::default()).collect();
        Self { slots, spare: Values::default(), subjects: 0, root_only: Arc::default() }
    }
}

impl FieldCache {
    /// Starts on a new event, whose fields are then read on demand.
    pub fn begin<'a, S: Subject>(&'a mut self, subject: &'a S) -> CachedFields<'a, S> {
        self.subjects += 1;
        CachedFields { subject, cache: self }
    }
}

/// One event's fields, read through a [`FieldCache`].
pub struct CachedFields<'a, S> {
    subject: &'a S,
    cache: &'a mut FieldCache,
}

impl<S: Subject> CachedFields<'_, S> {
    #[inline(never)]
    fn read(&mut self, field: FieldId, lowercase: bool) {
        let FieldCache { slots, spare, subjects, root_only } = &mut *self.cache;
        let (number, values) = &mut slots[field.index()].cases[usize::from(lowercase)];
        *number = *subjects;
        read_field(self.subject, field, root_only, values, spare);
        if lowercase && !values.is_empty() {
            values.make_lowercase();
        }
    }
}

impl<S: Subject> Fields for CachedFields<'_, S> {
    #[inline(always)]
    fn load(&mut self, field: FieldId, lowercase: bool) {
        if self.cache.slots[field.index()].cases[usize::from(lowercase)].0 != self.cache.subjects {
            self.read(field, lowercase);
        }
    }

    #[inline(always)]
    fn lacks(&self, part: &Part) -> bool {
        self.subject.lacks(part)
    }

    #[inline]
    fn get(&self, field: FieldId, lowercase: bool) -> &Values {
        &self.cache.slots[field.index()].cases[usize::from(lowercase)].1
    }
}

#[inline(always)]
fn read_field(
    subject: &impl Subject,
    field: FieldId,
    root_only: &RootOnly,
    values: &mut Values,
    spare: &mut Values,
) {
    values.clear();
    let (spec, kind) = (field.spec(), subject.kind());
    for part in spec.parts.iter().filter(|part| part.kinds.contains(kind)) {
        let is_direct = part.view == View::Plain && spec.guard.is_none();
        if !is_direct && !spec.takes_first && !part.is_flag && subject.lacks(part) {
            continue;
        }
        match part.view {
            _ if spec.guard == Some(Relation::Ancestors) => {
                root_only.read_ancestors(subject, part, values)
            }
            _ if spec.guard.is_some_and(|relation| !root_only.trusts(subject, relation, part)) => {}
            View::Plain | View::Joined | View::Truncated => subject.read(part, values),
            View::Outbound => values.push_flag(kind == Kind::Connect),
            View::Audit(field) => field.of(kind).iter().for_each(|it| values.push(it.as_bytes())),
            View::Argument(position) => {
                spare.clear();
                subject.read(part, spare);
                spare.iter().nth(position).into_iter().for_each(|it| values.push(it));
            }
            View::Capabilities => {
                spare.clear();
                subject.read(part, spare);
                let sets = spare
                    .iter()
                    .filter_map(|it| u64::from_str_radix(str::from_utf8(it).ok()?, 16).ok());
                sets.flat_map(names::capabilities).for_each(|name| values.push(name.as_bytes()));
            }
            View::FileName | View::Labelled(_) | View::IsIpv6 => {
                spare.clear();
                subject.read(part, spare);
                for whole in spare.iter() {
                    values.push_with(|out| derive(part.view, whole, out));
                }
            }
        }
        // A program's path and its invoked name are often the same, and each test would see both.
        if spec.parts.len() > 1 {
            values.drop_repeat();
        }
        // JSON leaves a flag out when it is false.
        if part.is_flag && values.is_empty() {
            values.push_flag(false);
        }
        if spec.takes_first && !values.is_empty() {
            break;
        }
    }
}

fn derive(view: View, whole: &[u8], out: &mut Vec<u8>) {
    if let View::Labelled(label) = view {
        out.extend(label.as_bytes().iter().chain(whole));
    } else if view == View::IsIpv6 {
        out.extend((whole == b"ipv6" || whole.contains(&b':')).to_string().bytes());
    } else {
        out.extend_from_slice(file_name(whole));
    }
}

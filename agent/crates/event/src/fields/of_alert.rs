//! Fields that an alert has besides those of its event.

use crate::alert::Alert;
use crate::process::Ancestor;
use crate::render::field::Getter::{Args, Bytes, Flag, Id, MadeList, Number, Word};
use crate::render::field::{Field, field};

fn text(text: &Option<String>) -> Option<&[u8]> {
    text.as_deref().map(str::as_bytes)
}

fn techniques(alert: &Alert) -> Vec<String> {
    let mut ids: Vec<String> =
        alert.rule.techniques().map(|id| id.split('.').take(1).collect()).collect();
    ids.sort();
    ids.dedup();
    ids
}

fn has_attack_tags(alert: &Alert) -> bool {
    alert.rule.techniques().next().is_some() || alert.rule.tactics().next().is_some()
}

/// The fields that an alert adds to its event's.
#[rustfmt::skip]
pub static ALERT_FIELDS: &[Field<Alert>] = &[
    field("rule.id", Bytes(|a| Some(a.rule.id.as_bytes())), "The rule's `id`, or else its `name`, or else its title."),
    field("rule.name", Bytes(|a| Some(a.rule.title.as_bytes())), "Its title."),
    field("rule.author", Bytes(|a| text(&a.rule.author)), "As the rule has it."),
    field("rule.level", Word(|a| Some(a.rule.level.as_str())), "`informational`, `low`, `medium`, `high` or `critical`."),
    field("rule.description", Bytes(|a| text(&a.rule.description)), "As the rule has it."),
    field("rule.license", Bytes(|a| text(&a.rule.license)), "Likewise."),
    field("rule.reference", MadeList(|a| a.rule.references.clone()), "Likewise."),
    field("rule.ruleset", Bytes(|a| Some(a.rule.origin.as_bytes())), "`builtin`, or the rule's file."),
    field("tags", MadeList(|a| a.rule.tags.clone()), "The rule's tags, as in `attack.t1059.004`."),
    field("threat.framework", Word(|a| has_attack_tags(a).then_some("MITRE ATT&CK")), "`MITRE ATT&CK`, if the rule has such tags."),
    field("threat.tactic.id", MadeList(|a| a.rule.tactics().map(|it| it.id.into()).collect()), "As in `TA0006`."),
    field("threat.tactic.name", MadeList(|a| a.rule.tactics().map(|it| it.name.into()).collect()), "As in `Credential Access`."),
    field("threat.technique.id", MadeList(techniques), "As in `T1059`."),
    field("threat.technique.subtechnique.id", MadeList(|a| a.rule.techniques().filter(|id| id.contains('.')).collect()), "As in `T1059.004`."),
    field("alert.count", Number(|a| Some(a.count as i64)), "How many matches this line stands for. The counts of all lines add up to all matches."),
    field("alert.is_repeat", Flag(|a| a.is_repeat), "It sums up the repeats of an earlier alert, and carries the last of them."),
    field("alert.measured", Number(|a| Some(a.measured?.round() as i64)), "What a correlation counted or worked out, rounded."),
    field("alert.kill", Word(|a| Some(a.kill?.name())), "With `--kill`: `killed`, `gone` if the process had ended, or `failed`."),
];

/// The fields that an alert adds to each of `process.ancestors`.
#[rustfmt::skip]
pub static ALERT_ANCESTOR_FIELDS: &[Field<Ancestor>] = &[
    field("args", Args(|a| a.args.as_ref()), "Up to 1 KiB of them. Rules can't read this field and the next two."),
    field("user.id", Id(|a| a.uid), "Its real uid when it forked the one before."),
    field("user.name", Bytes(|a| Some(a.user.as_ref()?.as_bytes())), "As for `user.name`."),
];

//! Works out which paths the kernel must report for a rule on opens, writes or removals.

use agent_common::kind::{Kind, Kinds};
use agent_event::watch::{Paths, Pattern};

use super::expression::Expression;
use super::test::Test;
use crate::field::FieldId;

fn pattern_of(field: FieldId, test: &Test) -> Option<(Pattern, u32)> {
    let Test::Text(wildcard) = test else { return None };
    let mut texts: Vec<&[u8]> = wildcard.texts.iter().map(|text| &**text).collect();
    let with_slash = [b"/", texts[0]].concat();
    if field.is("file.name") && texts.len() == 1 {
        texts = vec![b"", &with_slash];
    } else if !field.is("file.path") {
        return None;
    }
    let pattern = Pattern::covering(&texts);
    let names = pattern.fixed_names().count() as u32;
    (names > 0).then(|| (pattern, u32::MAX - names))
}

/// Adds the path patterns that `expression` needs. Returns false if it can match any path.
fn add(expression: &Expression, patterns: &mut Vec<Pattern>) -> bool {
    let requirements = expression.requirements(&pattern_of);
    let is_narrow = requirements.is_some();
    patterns.extend(
        requirements.map_or(vec![Pattern::everything()], |requirements| requirements.one_of),
    );
    is_narrow
}

/// Adds the paths that a rule needs for events of `kind`. Returns false if it needs every path.
pub fn add_paths(kind: Kind, expression: &Expression, paths: &mut Paths) -> bool {
    let opened = |access| {
        expression.given(&|field: FieldId| field.is("file.open.access").then(|| vec![access]))
    };
    match kind {
        Kind::FileOpen => {
            add(&opened("read"), &mut paths.opens)
                & add(&opened("write"), &mut paths.write_opens)
                & add(&opened("read_write"), &mut paths.write_opens)
        }
        Kind::FileWrite => add(expression, &mut paths.writes),
        Kind::FileUnlink | Kind::FileTruncate => {
            paths.removals.push(Pattern::of_canary());
            // Removals are rare beside opens, so all of them cost little.
            add(expression, &mut paths.removals);
            true
        }
        _ => true,
    }
}

/// Whether a rule would make the kernel report the opens of every path.
pub fn needs_every_path(kinds: Kinds, expression: &Expression) -> bool {
    let of_opens = expression.given(&|field| field.fixed_by(Kind::FileOpen));
    kinds.contains(Kind::FileOpen) && !add_paths(Kind::FileOpen, &of_opens, &mut Paths::default())
}

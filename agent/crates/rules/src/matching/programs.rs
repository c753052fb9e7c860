//! Works out which installed programs a rule names, so that their copies are recognised.

use super::test::Test;
use crate::field::{FieldId, View};

/// The file name that a test asks for, as a glob, if its field holds the original of a copy.
pub fn program_named(field: FieldId, test: &Test) -> Option<String> {
    let Test::Text(pattern) = test else { return None };
    let part = field.spec().parts.iter().find(|part| part.name.ends_with(".copy_of"))?;
    let text = String::from_utf8(pattern.texts.join(&b'*')).ok()?;
    let name = if part.view == View::FileName { &text } else { text.rsplit_once('/')?.1 };
    // The keywords' field has that part too, but searches everywhere.
    let is_a_name = !field.spec().name.starts_with('|') && name.starts_with(char::is_alphanumeric);
    is_a_name.then(|| name.into())
}

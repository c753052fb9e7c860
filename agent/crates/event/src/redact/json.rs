//! Removes secrets from an event in JSON, because a recording may have been made without redaction.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Map, Value};

use super::Redactor;
use crate::bytes::file_name;

/// Suffixes of the fields that [`Redactor::redacted`] covers, and of the aliases that a
/// hand-written event may use.
const FIELDS: [&str; 8] = [
    ".args",
    ".env_vars",
    ".command_line",
    "CommandLine",
    "command.executable",
    "write.data",
    "sysctl.value",
    "mount.source",
];

impl Redactor {
    /// Redacts a recorded event in place, including the `_base64` forms of its fields.
    pub fn redact_json(&self, event: &mut Value) {
        if let Value::Object(members) = event {
            self.in_object(members, "");
        }
    }

    fn in_object(&self, members: &mut Map<String, Value>, prefix: &str) {
        let program = members.get("executable").and_then(Value::as_str).unwrap_or_default();
        let program = file_name(program.as_bytes()).to_vec();
        let args = members.get("args").cloned();
        for (key, member) in members.iter_mut() {
            let name = format!("{prefix}.{key}");
            let plain_name = name.strip_suffix("_base64");
            match member {
                Value::Object(inner) => self.in_object(inner, &name),
                _ if FIELDS.iter().any(|it| plain_name.unwrap_or(&name).ends_with(it)) => {
                    self.in_member(member, &program, plain_name.is_some());
                }
                Value::Array(items) => {
                    let objects = items.iter_mut().filter_map(Value::as_object_mut);
                    objects.for_each(|inner| self.in_object(inner, &name));
                }
                _ => {}
            }
        }
        // Separate arguments show secrets that their joined text may not.
        let clean = members.get("args").filter(|&it| Some(it) != args.as_ref());
        let clean = clean.and_then(Value::as_array).map(|it| it.iter().filter_map(Value::as_str));
        let line = clean.map(|words| Vec::from_iter(words).join(" "));
        if let Some((member, line)) = members.get_mut("command_line").zip(line) {
            *member = line.into();
        }
    }

    fn in_member(&self, member: &mut Value, program: &[u8], is_base64: bool) {
        let items = match member {
            Value::Array(items) => &mut items[..],
            single => std::slice::from_mut(single),
        };
        let decoded = |item: &Value| {
            let text = item.as_str().map_or_else(|| item.to_string(), Into::into);
            if is_base64 { BASE64.decode(text).unwrap_or_default() } else { text.into_bytes() }
        };
        let texts: Vec<_> = items.iter().map(decoded).collect();
        let Some(clean) = self.hide(program, &texts.join(&0)) else { return };
        let mut parts = clean.split(|&byte| byte == 0);
        for (item, text) in items.iter_mut().zip(&texts) {
            // Written data may have zero bytes of its own.
            let own = parts.by_ref().take(text.split(|&byte| byte == 0).count());
            let text = own.collect::<Vec<_>>().join(&0);
            *item = match is_base64 {
                true => BASE64.encode(text).into(),
                false => String::from_utf8_lossy(&text).into(),
            };
        }
    }
}

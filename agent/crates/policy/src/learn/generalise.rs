//! Turns recorded paths into patterns that the next run also fits, and little else.

use std::collections::{BTreeMap, BTreeSet};

use super::behavior::Behavior;
use super::roles::{Roles, is_private, is_shared};
use crate::glob::escaped;
use crate::model::Access;

const NUMBER: &str = "[0-9]*";
const TEMPORARY: [&str; 3] = ["/tmp/", "/var/tmp/", "/dev/shm/"];
/// A wildcard replaces the files with one extension in a folder once there are this many.
const MIN_SIMILAR_FILES: usize = 12;
/// How mktemp, Python, sed, compilers and others start a name, and how many random bytes follow.
const TEMPLATES: [(&str, usize); 7] =
    [("tmp.", 10), ("tmp.", 6), (".tmp", 6), ("tmp", 8), ("tmp", 6), ("sed", 6), ("cc", 6)];

/// What is known of the name that is being generalised.
#[derive(Clone, Copy)]
struct Evidence {
    /// Whether the name is in a temporary folder.
    is_temporary: bool,
    is_created: bool,
    is_removed: bool,
}

pub fn path(path: &[u8], behavior: &Behavior) -> String {
    let names: Vec<&[u8]> = path.split(|&byte| byte == b'/').skip(1).collect();
    let is_temporary = TEMPORARY.iter().any(|folder| path.starts_with(folder.as_bytes()));
    let (mut text, mut end) = (String::new(), 0);
    for (at, &name) in names.iter().enumerate() {
        end += 1 + name.len();
        let is_created = behavior.created.contains(&path[..end]);
        let is_removed = is_created && behavior.removed.contains(&path[..end]);
        text.push('/');
        text += &match (&names[..at], name) {
            ([b"proc"] | [b"dev", b"pts"] | [b"proc", .., b"task" | b"fd" | b"fdinfo"], _)
                if is_number(name) =>
            {
                NUMBER.into()
            }
            ([b"proc", .., b"map_files"], _) => "*".into(),
            // The kubelet keeps each version of a ConfigMap, a Secret or a token in a new folder.
            (_, [b'.', b'.', b'0'..=b'9', ..]) => format!("..{NUMBER}"),
            // The kernel's name for a file that was opened with O_TMPFILE.
            (_, [b'#', inode @ ..]) if is_number(inode) => format!("#{NUMBER}"),
            _ => pattern(name, Evidence { is_temporary, is_created, is_removed }, behavior),
        };
    }
    text
}

pub fn abstract_name(name: &[u8], behavior: &Behavior) -> String {
    // The kernel gives a socket that is bound without a name five random hexadecimal digits.
    if name.len() == 5 && name.iter().all(u8::is_ascii_hexdigit) {
        return "[0-9a-f]".repeat(5);
    }
    pattern(name, Evidence { is_temporary: false, is_created: true, is_removed: false }, behavior)
}

fn is_number(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}

fn pattern(name: &[u8], evidence: Evidence, behavior: &Behavior) -> String {
    let Evidence { is_temporary, is_created, is_removed } = evidence;
    if (is_removed || is_temporary)
        && let Some(pattern) = by_template(name, is_created)
    {
        return pattern;
    }
    if !is_created {
        return escaped(name);
    }
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric();
    let parts: Vec<_> = name.chunk_by(|one, other| is_word(one) == is_word(other)).collect();
    // A wildcard for a whole name also matches other files in the folder, so it needs more
    // evidence.
    let may_be_random = parts.len() > 1 || is_temporary || is_removed;
    let generalised = parts.iter().enumerate().map(|(at, &part)| {
        let digits = part.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        let (start, number) = part.split_at(part.len() - digits);
        let is_pid = || escaped(number).parse().is_ok_and(|it| behavior.pids.contains(&it));
        // mkstemp's six characters may all be letters of one case, by chance.
        let is_suffix = part.len() == 6 && at > 0 && at + 1 == parts.len() && is_removed;
        if !part.iter().all(is_word) {
            escaped(part)
        } else if may_be_random && part.len() >= 8 && part.iter().all(u8::is_ascii_hexdigit) {
            "[0-9a-fA-F]*".into()
        } else if !start.is_empty() && (is_suffix || (may_be_random && looks_random(part))) {
            "?".repeat(part.len())
        } else if digits >= 3 || (digits > 0 && is_pid()) {
            escaped(start) + NUMBER
        } else {
            escaped(part)
        }
    });
    generalised.collect()
}

fn by_template(name: &[u8], is_created: bool) -> Option<String> {
    TEMPLATES.into_iter().find_map(|(start, length)| {
        let (random, end) = name.strip_prefix(start.as_bytes())?.split_at_checked(length)?;
        let fits = random.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && matches!(end, [] | [b'.', ..])
            && (is_created || looks_random(random));
        fits.then(|| format!("{start}{}{}", "?".repeat(length), escaped(end)))
    })
}

/// Whether a word mixes cases or digits as generated names do.
fn looks_random(word: &[u8]) -> bool {
    let has_inner_capital = word.iter().skip(1).any(u8::is_ascii_uppercase);
    let has_inner_digit =
        word.windows(2).any(|it| it[0].is_ascii_digit() && it[1].is_ascii_alphabetic());
    word.len() >= 6
        && (has_inner_digit || (has_inner_capital && word.iter().any(u8::is_ascii_lowercase)))
}

/// The patterns for each combination of accesses.
pub fn files(behavior: &Behavior) -> BTreeMap<Vec<Access>, BTreeSet<String>> {
    let roles = Roles::of(behavior);
    let mut patterns = BTreeMap::<String, (BTreeSet<Access>, bool)>::new();
    for (file, accesses) in &behavior.files {
        // Whatever may be run may be read.
        let is_needed = |&it: &Access| it != Access::Read || !behavior.programs.contains(file);
        let accesses = Vec::from_iter(accesses.iter().copied().filter(is_needed));
        let exact = path(file, behavior);
        for (pattern, accesses) in roles.widen(exact, accesses) {
            let (all, are_created) = patterns.entry(pattern).or_insert((BTreeSet::new(), true));
            all.extend(accesses);
            *are_created &= behavior.created.contains(file);
        }
    }
    let mut similar = BTreeMap::<(Vec<Access>, Option<String>), Vec<String>>::new();
    for (pattern, (mut accesses, are_created)) in patterns {
        if accesses.contains(&Access::Write) {
            accesses.remove(&Access::Append);
        }
        let accesses = Vec::from_iter(accesses);
        let wildcard = wildcard(&pattern).filter(|_| are_created || accesses == [Access::Read]);
        similar.entry((accesses, wildcard)).or_default().push(pattern);
    }
    let mut files = BTreeMap::<_, BTreeSet<_>>::new();
    for ((accesses, wildcard), members) in similar.into_iter().filter(|it| !it.0.0.is_empty()) {
        let wildcard = wildcard.filter(|_| members.len() >= MIN_SIMILAR_FILES);
        files.entry(accesses).or_default().extend(wildcard.map_or(members, |it| vec![it]));
    }
    files
}

/// The pattern for all files with the same folder and extension, unless that would be unsafe.
fn wildcard(pattern: &str) -> Option<String> {
    let (folder, name) = pattern.rsplit_once('/')?;
    let extension = name.rfind('.').map_or("", |dot| &name[dot..]);
    let is_safe = !is_shared(folder) && !is_private(pattern) && !pattern.contains("**");
    is_safe.then(|| format!("{folder}/*{extension}"))
}

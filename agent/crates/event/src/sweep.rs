//! Tells a file that a backup or a search comes across from one that a command is aimed at.

use memchr::memmem;

use crate::bytes::{Text, file_name};
use crate::process::Args;

/// So many arguments in one folder come from a shell's `*`.
const GLOB_ARGUMENTS: usize = 10;

/// The deepest folder above `path` that the command names as a whole. `None` if it names the file.
pub fn swept_from<'a>(path: &'a [u8], args: &Args, directory: &Text) -> Option<&'a [u8]> {
    let name = file_name(path);
    let own_folder = path.strip_suffix(name)?;
    let (mut deepest, mut siblings, mut is_named) = (None, 0, false);
    for argument in args.iter().skip(1).filter(|it| !it.is_empty()) {
        is_named |= memmem::find(argument, name).is_some();
        let is_option = argument.starts_with(b"-");
        // Without a path, a recursive search takes the working directory.
        if is_option && !is_recursive(argument) {
            continue;
        }
        let named = directory.resolve(if is_option { b"." } else { argument });
        siblings += usize::from(named.strip_suffix(file_name(&named)) == Some(own_folder));
        let is_above = |rest: &[u8]| named == b"/" || rest.starts_with(b"/");
        if path.strip_prefix(&named[..]).is_some_and(is_above) {
            deepest = deepest.max(Some(named.len()));
        }
    }
    if siblings >= GLOB_ARGUMENTS {
        return Some(&path[..(own_folder.len() - 1).max(1)]);
    }
    deepest.filter(|_| !is_named).map(|length| &path[..length])
}

fn is_recursive(option: &[u8]) -> bool {
    match option.strip_prefix(b"--") {
        Some(long) => long.ends_with(b"recursive"),
        None => option.iter().any(|letter| letter.eq_ignore_ascii_case(&b'r')),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_swept_unless_the_file_is_named() {
        for (directory, line, expected) in [
            ("/root", "tar czf etc.tgz /etc", Some("/etc")),
            ("/root", "tar -C / -cf x etc/", Some("/")),
            ("/", "cp -a ./etc /backup", Some("/etc")),
            ("/etc", "grep -Rn listen", Some("/etc")),
            (
                "/root",
                "grep x /etc/a /etc/b /etc/c /etc/d /etc/e /etc/f /etc/g /etc/h /etc/i /etc/shadow",
                Some("/etc"),
            ),
            ("/root", "tar czf x.tgz /etc/passwd /etc/shadow", None),
            ("/root", "grep -r root /etc --include=shadow", None),
            ("/root", "tar cf x /et", None),
            ("/etc", "tool --quiet", None),
        ] {
            let text = |text: String| Text { bytes: text.into(), truncated: false };
            let args = Args::of(text(line.replace(' ', "\0") + "\0"));
            let found = swept_from(b"/etc/shadow", &args, &text(directory.into()));
            assert_eq!(found, expected.map(str::as_bytes), "{line}");
        }
    }
}

//! Reads the names of users. The binary is static, so it can't ask libc's name service.

/// Where they are listed.
pub const PATH: &str = "/etc/passwd";

/// Each well-formed line's uid and name, last line first. Collected into a map, the first entry of a
/// uid then wins, as with `getpwuid`.
pub fn entries(text: &str) -> impl Iterator<Item = (u32, &str)> {
    text.lines().rev().filter(|line| !line.starts_with('#')).filter_map(|line| {
        let mut columns = line.split(':');
        let name = columns.next()?;
        Some((columns.nth(1)?.parse().ok()?, name))
    })
}

//! Paths, names and other bytes that come from a process.

/// Bytes from a process, such as a path. They needn't be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Text {
    /// Without a terminator.
    pub bytes: Vec<u8>,
    /// A path has lost its start, and anything else its end.
    pub truncated: bool,
}

impl Text {
    /// `None` for the path `/`, which is how an empty text reads, and here means that there is no
    /// file.
    pub(crate) fn if_named(self) -> Option<Self> {
        (!self.file_name().is_empty()).then_some(self)
    }

    /// As a path, its last component.
    pub fn file_name(&self) -> &[u8] {
        file_name(&self.bytes)
    }

    /// As a working directory, the path that a name means there. Symlinks and `..` stay as they are.
    pub(crate) fn resolve(&self, name: &[u8]) -> Vec<u8> {
        let start = if name.starts_with(b"/") { b"/" } else { &self.bytes[..] };
        let mut path =
            Self { bytes: Vec::with_capacity(start.len() + name.len() + 1), truncated: false };
        path.bytes.extend_from_slice(start);
        path.join(name);
        path.bytes
    }

    /// Adds the names of a relative path to a resolved one.
    pub(crate) fn join(&mut self, path: &[u8]) {
        for name in path.split(|&byte| byte == b'/').filter(|name| !matches!(name, [] | [b'.'])) {
            if !self.bytes.ends_with(b"/") {
                self.bytes.push(b'/');
            }
            self.bytes.extend_from_slice(name);
        }
    }
}

/// What follows the last `/`.
pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// A name that the kernel keeps in a fixed array, up to its terminator.
#[inline]
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    // Most are 16 bytes, which take no loop.
    const ONES: u128 = u128::MAX / 255;
    if let Ok(word) = bytes.try_into().map(u128::from_le_bytes) {
        let zeros = word.wrapping_sub(ONES) & !word & ONES << 7;
        return &bytes[..zeros.trailing_zeros() as usize / 8];
    }
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

#[cfg(test)]
#[test]
fn a_name_ends_at_its_first_zero_or_with_its_array() {
    for (length, filler) in (0..=16).flat_map(|it| [1, 0x80, 0xff].map(|filler| (it, filler))) {
        let mut name = [filler; 16];
        name.iter_mut().skip(length).step_by(3).for_each(|byte| *byte = 0);
        assert_eq!(until_nul(&name).len(), length);
        assert_eq!(until_nul(&name[..15]).len(), length.min(15));
    }
}

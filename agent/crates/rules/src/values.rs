//! The values of a field as rules see them: a list of byte strings.

use crate::field::{FieldId, Part};

/// The values of one field. Numbers, addresses and flags are text too.
#[derive(Default)]
pub struct Values {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// Whether the field is present as an explicit null.
    pub has_null: bool,
}

impl Values {
    pub fn of(texts: &[&str]) -> Self {
        let mut values = Self::default();
        texts.iter().for_each(|text| values.push(text.as_bytes()));
        values
    }

    #[inline]
    pub fn push(&mut self, value: &[u8]) {
        self.push_with(|out| out.extend_from_slice(value));
    }

    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.ends.push(self.bytes.len());
    }

    pub fn push_flag(&mut self, is_set: bool) {
        self.push(if is_set { b"true" } else { b"false" });
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.ends.iter().scan(0, |start, &end| self.bytes.get(std::mem::replace(start, end)..end))
    }

    /// Drops the last value if it repeats the one before.
    #[inline]
    pub fn drop_repeat(&mut self) {
        let (start, middle) = match self.ends[..] {
            [middle, _] => (0, middle),
            [.., start, middle, _] => (start, middle),
            _ => return,
        };
        if self.bytes[start..middle] == self.bytes[middle..] {
            self.bytes.truncate(middle);
            self.ends.pop();
        }
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
        self.has_null = false;
    }

    pub fn make_lowercase(&mut self) {
        // Eight bytes at a time, while they are ASCII. The padding completes the last word.
        const ONES: u64 = u64::MAX / 255;
        const TOP_BITS: u64 = ONES * 0x80;
        let length = self.bytes.len();
        self.bytes.extend_from_slice(&[0; 7]);
        let is_ascii = self.bytes.as_chunks_mut().0.iter_mut().all(|block| {
            let word = u64::from_ne_bytes(*block);
            let [from_a, past_z] =
                [b'A', b'Z' + 1].map(|it| word.wrapping_add(ONES * u64::from(0x80 - it)));
            if word & TOP_BITS == 0 {
                *block = (word | (from_a & !past_z & TOP_BITS) >> 2).to_ne_bytes();
            }
            word & TOP_BITS == 0
        });
        self.bytes.truncate(length);
        if !is_ascii {
            let mixed = std::mem::take(self);
            mixed.iter().for_each(|value| self.push_with(|out| push_lowercase(value, out)));
        }
    }
}

/// Appends the text in lower case. Bytes that aren't UTF-8 stay as they are.
pub fn push_lowercase(text: &[u8], out: &mut Vec<u8>) {
    for chunk in text.utf8_chunks() {
        for lower in chunk.valid().chars().flat_map(char::to_lowercase) {
            out.extend_from_slice(lower.encode_utf8(&mut [0; 4]).as_bytes());
        }
        out.extend_from_slice(chunk.invalid());
    }
}

/// Access to the field values of one event.
pub trait Fields {
    /// Makes the field available to [`Self::get`]. `lowercase` asks for its values in lower case.
    fn load(&mut self, field: FieldId, lowercase: bool);

    /// The values of a field that has been loaded.
    fn get(&self, field: FieldId, lowercase: bool) -> &Values;

    /// As [`Subject::lacks`](crate::subject::Subject::lacks).
    fn lacks(&self, _: &Part) -> bool {
        false
    }

    /// Loads a field, and returns its values.
    #[inline(always)]
    fn values(&mut self, field: FieldId, lowercase: bool) -> &Values {
        self.load(field, lowercase);
        self.get(field, lowercase)
    }
}

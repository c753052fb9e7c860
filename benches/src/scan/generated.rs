//! Signatures and harmless files, the same in every run.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;

pub const RULES: usize = 1000;

/// SplitMix64.
pub struct Dice(pub u64);

impl Dice {
    fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count.next_multiple_of(8)];
        bytes.chunks_mut(8).for_each(|chunk| chunk.copy_from_slice(&self.roll().to_le_bytes()));
        bytes.truncate(count);
        bytes
    }

    fn letters(&mut self, count: usize, alphabet: &[u8]) -> String {
        let letter = |byte: u8| char::from(alphabet[usize::from(byte) % alphabet.len()]);
        self.bytes(count).into_iter().map(letter).collect()
    }

    fn word(&mut self, count: usize) -> String {
        self.letters(count, b"abcdefghijklmnopqrstuvwxyz_")
    }

    /// Lines of words, from the commonest letters.
    pub fn text(&mut self, count: usize) -> String {
        self.letters(count, b"etaoin shrdlu etaoin cmfw_ the0\n")
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Its text, and something that each of its four strings matches.
pub fn rule(number: usize) -> (String, [Vec<u8>; 4]) {
    let mut dice = Dice(number as u64);
    let (plain, wide, stem) = (dice.word(12), dice.word(10), dice.word(8));
    let (head, tail) = (dice.bytes(4), dice.bytes(4));
    let text = format!(
        "rule r{number} {{ strings: $a = \"{plain}\" $b = \"{wide}\" nocase wide ascii \
         $c = {{ {} ?? [1-8] {} }} $d = /{stem}[0-9]{{2,5}}/ condition: any of them }}\n",
        hex(&head),
        hex(&tail),
    );
    let samples = [
        plain.into_bytes(),
        wide.to_uppercase().bytes().flat_map(|byte| [byte, 0]).collect(),
        [head, b"gap".into(), tail].concat(),
        format!("{stem}123").into_bytes(),
    ];
    (text, samples)
}

/// ClamAV runs each regular expression over the whole of each file, so they would be most of its cost.
pub fn write_rules_without_regexes(file: &Path, count: usize) -> Result<()> {
    let plain = |number| {
        let text = rule(number).0;
        let start = text.split("$d = ").next().unwrap_or_default();
        format!("{start}condition: any of them }}\n")
    };
    Ok(fs::write(file, (0..count).map(plain).collect::<String>())?)
}

pub fn write_rules(file: &Path, count: usize) -> Result<()> {
    Ok(fs::write(file, (0..count).map(|number| rule(number).0).collect::<String>())?)
}

/// In the form of ClamAV's `.hdb` and `.hsb`, with names like its own.
pub fn write_hashes(file: &Path, count: usize, digest_bytes: usize) -> Result<()> {
    let (mut file, mut dice) = (BufWriter::new(File::create(file)?), Dice(0));
    for number in 0..count {
        let (digest, size) = (hex(&dice.bytes(digest_bytes)), 6 + dice.roll() % (4 << 20));
        let family = ["Agent", "Generic", "Downloader"][dice.roll() as usize % 3];
        writeln!(file, "{digest}:{size}:Win.Trojan.{family}-{}-0", 6_000_000 + number)?;
    }
    Ok(file.flush()?)
}

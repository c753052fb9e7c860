//! Logical signatures: `NAME;TARGET;EXPRESSION;SUBSIGNATURE;...`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use agent_base::{bounded_regex, pcre};
use regex_automata::meta::{Config, Regex};
use regex_automata::{Anchored, Input};

use super::executable::FileType;
use super::expression::{Expression, MAX_PARTS};
use super::hex;
use super::names::NameId;
use super::offset::{Offset, View};
use super::patterns::{Owner, Pattern};
use super::syntax::LineError::{self, Malformed, Unsupported};
use super::syntax::{LEVEL, OTHER_VERSIONS, number};
use crate::search::{Deadline, TimedOut};
use crate::unpack::format::Format;

const BAD_BLOCK: LineError =
    Malformed("bad target description", "write it as in Engine:51-255,Target:0");
const BAD_OPTION: LineError =
    Malformed("bad subsignature modifier", "write any of i, w, a and f after `::`");

/// What a signature asks of a file, besides its parts.
enum Demand {
    Size(RangeInclusive<usize>),
    Entry(RangeInclusive<usize>),
    Sections(RangeInclusive<usize>),
    /// What it was unpacked from. `None` is for nothing.
    Container(Option<Format>),
}

/// A part that is a regular expression. It is tried only if its trigger holds.
struct Pcre {
    index: u8,
    trigger: Expression,
    offset: Offset,
    regex: Regex,
    /// Whether a match may start anywhere after the offset, and whether it must end within its shift.
    is_rolling: bool,
    is_enclosed: bool,
    is_anchored: bool,
    most: u32,
}

struct Logical {
    name: NameId,
    target: FileType,
    demands: Vec<Demand>,
    expression: Expression,
    regexes: Vec<Pcre>,
}

/// How often each part has matched, for the signatures of which any has.
#[derive(Default)]
pub struct Tally(BTreeMap<u32, [u32; MAX_PARTS]>);

impl Tally {
    pub fn add(&mut self, signature: u32, index: u8, count: u32) {
        let total = &mut self.0.entry(signature).or_insert([0; MAX_PARTS])[usize::from(index)];
        *total = total.saturating_add(count);
    }
}

#[derive(Default)]
pub struct Logicals {
    all: Vec<Logical>,
    /// Those that can hold, or need a regular expression tried, though no pattern has matched.
    unprompted: Vec<u32>,
}

impl Logicals {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// Takes what follows a signature's name, and returns the patterns to search for.
    pub fn add(&mut self, name: NameId, text: &str) -> Result<Vec<Pattern>, LineError> {
        let fields = Vec::from_iter(text.trim_end_matches(';').split(';'));
        let [block, expression, parts @ ..] = &fields[..] else {
            return Err(Malformed("too few fields", "write NAME;TARGET;EXPRESSION;SUBSIGNATURE"));
        };
        let (target, demands) = target_block(block)?;
        if parts.len() > MAX_PARTS {
            return Err(Malformed("too many subsignatures", "give it at most 64"));
        }
        let expression = Expression::parse(expression, parts.len())?;
        let (signature, mut regexes, mut patterns) =
            (self.all.len() as u32, Vec::new(), Vec::new());
        for (index, part) in (0..).zip(parts).filter(|(_, part)| part.contains('/')) {
            regexes.push(Pcre::parse(index, part, target, expression.most())?);
        }
        let most = regexes.iter().map(|it| it.trigger.most()).fold(expression.most(), u32::max);
        for (index, part) in (0..).zip(parts).filter(|(_, part)| !part.contains('/')) {
            patterns.extend(patterns_of(Owner::Logical { signature, index, most }, target, part)?);
        }
        let is_unprompted = regexes
            .iter()
            .map(|it| &it.trigger)
            .chain([&expression])
            .any(|it| it.holds(&[0; MAX_PARTS]));
        self.unprompted.extend(is_unprompted.then_some(signature));
        self.all.push(Logical { name, target, demands, expression, regexes });
        Ok(patterns)
    }

    /// Tries the regular expressions whose triggers hold.
    pub fn search_expressions(
        &self,
        view: &View,
        tally: &mut Tally,
        deadline: Deadline,
    ) -> Result<(), TimedOut> {
        self.unprompted.iter().for_each(|&signature| tally.add(signature, 0, 0));
        for (&signature, counts) in &mut tally.0 {
            let logical = &self.all[signature as usize];
            for pcre in logical.regexes.iter().filter(|_| logical.is_for(view)) {
                deadline.check()?;
                if pcre.trigger.holds(counts) {
                    let total = &mut counts[usize::from(pcre.index)];
                    *total = total.saturating_add(pcre.count(view, deadline)?);
                }
            }
        }
        Ok(())
    }

    pub fn holding(
        &self,
        view: &View,
        container: Option<Format>,
        tally: &Tally,
    ) -> impl Iterator<Item = NameId> {
        let is_met = move |demand: &Demand| match demand {
            Demand::Size(range) => range.contains(&view.size),
            Demand::Entry(range) => view.layout.entry.is_some_and(|it| range.contains(&it)),
            Demand::Sections(range) => range.contains(&view.layout.sections.len()),
            Demand::Container(format) => *format == container,
        };
        tally.0.iter().filter_map(move |(&signature, counts)| {
            let it = &self.all[signature as usize];
            (it.is_for(view) && it.demands.iter().all(is_met) && it.expression.holds(counts))
                .then_some(it.name)
        })
    }
}

impl Logical {
    fn is_for(&self, view: &View) -> bool {
        [FileType::Any, view.file_type].contains(&self.target)
    }
}

fn target_block(block: &str) -> Result<(FileType, Vec<Demand>), LineError> {
    let (mut target, mut demands) = (None, Vec::new());
    for entry in block.split(',') {
        let (key, value) = entry.split_once(':').ok_or(BAD_BLOCK)?;
        let range = || {
            let (least, most) = value.split_once('-').ok_or(BAD_BLOCK)?;
            Ok(number(least).ok_or(BAD_BLOCK)?..=number(most).ok_or(BAD_BLOCK)?)
        };
        match key.trim() {
            "Engine" if range()?.contains(&LEVEL) => {}
            "Engine" => return Err(Unsupported(OTHER_VERSIONS)),
            "Target" => target = Some(FileType::parse(value)?),
            "FileSize" => demands.push(Demand::Size(range()?)),
            "EntryPoint" => demands.push(Demand::Entry(range()?)),
            "NumberOfSections" => demands.push(Demand::Sections(range()?)),
            "Container" => demands.push(Demand::Container(match value {
                "CL_TYPE_ANY" => None,
                "CL_TYPE_ZIP" => Some(Format::Zip),
                "CL_TYPE_GZ" => Some(Format::Gzip),
                "CL_TYPE_BZ" => Some(Format::Bzip2),
                "CL_TYPE_XZ" => Some(Format::Xz),
                "CL_TYPE_POSIX_TAR" | "CL_TYPE_OLD_TAR" => Some(Format::Tar),
                _ => return Err(Unsupported("for other containers")),
            })),
            _ => return Err(Unsupported("with icons, handlers or intermediates")),
        }
    }
    Ok((target.ok_or(BAD_BLOCK)?, demands))
}

/// A part that is both `wide` and `ascii` has two.
fn patterns_of(owner: Owner, target: FileType, part: &str) -> Result<Vec<Pattern>, LineError> {
    if part.contains('#') {
        return Err(Unsupported("with a byte comparison or an image's hash"));
    }
    let (part, options) = part.split_once("::").unwrap_or((part, ""));
    let (offset, body) = part.split_once(':').unwrap_or(("*", part));
    if !options.chars().all(|it| "iwaf".contains(it)) {
        return Err(BAD_OPTION);
    }
    let has = |option| options.contains(option);
    let body = if has('f') {
        format!("(W){}(W)", body.replace('[', "{").replace(']', "}"))
    } else {
        body.into()
    };
    let bodies = [has('w').then(|| hex::widened(&body)), (has('a') || !has('w')).then_some(body)];
    bodies
        .iter()
        .flatten()
        .map(|body| Pattern::parse(owner, target, offset, body, has('i')))
        .collect()
}

impl Pcre {
    /// From `OFFSET:TRIGGER/REGEX/FLAGS`.
    fn parse(index: u8, part: &str, target: FileType, most: u32) -> Result<Self, LineError> {
        let bad = || Malformed("bad regular expression", "write TRIGGER/REGEX/FLAGS");
        let (before, rest) = part.split_once('/').ok_or_else(bad)?;
        let (pattern, flags) = rest.rsplit_once('/').ok_or_else(bad)?;
        let (offset, trigger) = before.split_once(':').unwrap_or(("*", before));
        if !flags.chars().all(|it| "gremsixAEU:f".contains(it)) {
            return Err(bad());
        }
        let has = |flag| flags.contains(flag);
        let modes = String::from_iter(
            flags.chars().filter(|&it| "xU".contains(it)).map(|it| format!("(?{it})")),
        );
        let pattern =
            if has('f') { format!(r"([\W_]|\A){pattern}([\W_]|\Z)") } else { pattern.into() };
        let translated = pcre::translate(&(modes + &pattern), has('m')).ok();
        let regex =
            translated.and_then(|it| bounded_regex::compile(&it, flags, Config::new()).ok());
        Ok(Self {
            index,
            trigger: Expression::parse(trigger, index.into())?,
            offset: Offset::parse(offset, target)?,
            regex: regex.ok_or(Unsupported("with a regular expression that isn't linear"))?,
            is_rolling: has('r') || (offset == "*" && !has('A')),
            is_enclosed: has('e') && offset.contains(','),
            is_anchored: has('A'),
            most: if has('g') { most } else { 1 },
        })
    }

    fn count(&self, view: &View, deadline: Deadline) -> Result<u32, TimedOut> {
        let Some(starts) = self.offset.starts(view).filter(|it| it.start < view.bytes.len()) else {
            return Ok(0);
        };
        let end = if self.is_enclosed {
            view.bytes.len().min(starts.end.saturating_sub(1))
        } else {
            view.bytes.len()
        };
        // PCRE is given the content from the offset on, so that is where `^` holds.
        let subject = view.bytes.get(starts.start..end).unwrap_or_default();
        let is_fixed = self.is_anchored || (!self.is_rolling && starts.len() == 1);
        let input =
            Input::new(subject).anchored(if is_fixed { Anchored::Yes } else { Anchored::No });
        let mut matches = self
            .regex
            .find_iter(input)
            .take_while(|it| self.is_rolling || it.start() < starts.len());
        matches
            .by_ref()
            .take(self.most as usize)
            .try_fold(0, |count, _| deadline.check().map(|()| count + 1))
    }
}

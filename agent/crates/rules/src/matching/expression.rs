//! A rule's condition, as a boolean expression over tests of fields.

use std::sync::Arc;

use super::test::Test;
use crate::field::{FieldId, Relation};
use crate::values::{Fields, Values};

/// How deep a part is looked into, to tell what it costs.
const COST_DEPTH: usize = 3;

#[derive(Clone)]
pub enum Expression {
    Constant(bool),
    Test(FieldId, Arc<Test>),
    Not(Arc<Self>),
    /// At least this many of them hold: 1 for `or`, and all for `and`.
    AtLeast(usize, Arc<[Self]>),
}

/// Requirements of which at least one is met whenever an expression holds, and an estimate of how
/// often that is.
pub struct Requirements<T> {
    pub one_of: Vec<T>,
    pub commonness: u32,
}

/// The values of one field that are known at compile time, as they are and in lower case.
struct Known([Values; 2]);

impl Fields for Known {
    fn load(&mut self, _: FieldId, _: bool) {}

    fn get(&self, _: FieldId, lowercase: bool) -> &Values {
        &self.0[usize::from(lowercase)]
    }
}

impl Expression {
    pub fn test(field: FieldId, test: Test) -> Self {
        Self::Test(field, Arc::new(test))
    }

    pub fn all(parts: Vec<Self>) -> Self {
        Self::at_least(parts.len(), parts)
    }

    pub fn any(parts: Vec<Self>) -> Self {
        Self::at_least(1, parts)
    }

    pub fn at_least(count: usize, mut parts: Vec<Self>) -> Self {
        let count = count.saturating_sub(parts.iter().filter(|part| part.is(true)).count());
        parts.retain(|part| !matches!(part, Self::Constant(_)));
        if count == 0 || count > parts.len() {
            return Self::Constant(count == 0);
        }
        // The cheap ones first, and exceptions last, since they matter only if the rest holds.
        parts.sort_by_cached_key(|part| (matches!(part, Self::Not(_)), part.cost(COST_DEPTH)));
        match <[Self; 1]>::try_from(parts) {
            Ok([only]) => only,
            Err(parts) => Self::AtLeast(count, parts.into()),
        }
    }

    fn cost(&self, depth: usize) -> usize {
        match (self, depth.checked_sub(1)) {
            (Self::Test(_, test), _) => test.cost(),
            (Self::Not(inner), Some(depth)) => inner.cost(depth),
            (Self::AtLeast(_, parts), Some(depth)) => parts.iter().map(|it| it.cost(depth)).sum(),
            _ => 1,
        }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Constant(value) => Self::Constant(!value),
            Self::Not(inner) => Arc::unwrap_or_clone(inner),
            other => Self::Not(Arc::new(other)),
        }
    }

    pub fn is(&self, constant: bool) -> bool {
        matches!(self, Self::Constant(value) if *value == constant)
    }

    pub fn holds(&self, fields: &mut impl Fields) -> bool {
        match self {
            Self::Constant(value) => *value,
            Self::Test(field, test) => test.passes(*field, fields),
            Self::Not(inner) => !inner.holds(fields),
            Self::AtLeast(count, parts) => {
                let (mut needed, mut spare) = (*count, parts.len() - count);
                for part in parts.iter() {
                    // A call for each test would cost as much as the test.
                    let holds = match part {
                        Self::Test(field, test) => test.passes(*field, fields),
                        _ => part.holds(fields),
                    };
                    match holds {
                        true if needed == 1 => return true,
                        true => needed -= 1,
                        false if spare == 0 => return false,
                        false => spare -= 1,
                    }
                }
                false
            }
        }
    }

    /// Makes each list of texts for one field a single test, which is quicker. Nothing but
    /// [`Self::holds`] understands the result.
    pub fn with_lists_joined(&self) -> Self {
        let text_test = |part: &Self| match part {
            Self::Test(field, test) => match &**test {
                Test::Text(pattern) => Some(((*field, pattern.is_cased), test.clone())),
                _ => None,
            },
            _ => None,
        };
        match self {
            Self::Constant(_) | Self::Test(..) => self.clone(),
            Self::Not(inner) => inner.with_lists_joined().negated(),
            Self::AtLeast(count, parts) => {
                let list: Option<(Vec<_>, Vec<_>)> = parts.iter().map(text_test).collect();
                match list.filter(|(keys, _)| *count == 1 && keys.iter().all(|it| *it == keys[0])) {
                    Some((keys, tests)) => Self::test(
                        keys[0].0,
                        Test::AnyText { tests: tests.into(), is_cased: keys[0].1 },
                    ),
                    None => {
                        Self::AtLeast(*count, parts.iter().map(Self::with_lists_joined).collect())
                    }
                }
            }
        }
    }

    /// Simplifies the expression, given the fields whose values `known` returns.
    pub fn given(&self, known: &impl Fn(FieldId) -> Option<Vec<&'static str>>) -> Self {
        match self {
            Self::Test(field, test) if test.other_field().is_none() => match known(*field) {
                Some(texts) => {
                    let (plain, mut lowercase) = (Values::of(&texts), Values::of(&texts));
                    lowercase.make_lowercase();
                    Self::Constant(test.passes(*field, &mut Known([plain, lowercase])))
                }
                None => self.clone(),
            },
            Self::Constant(_) | Self::Test(..) => self.clone(),
            Self::Not(inner) => inner.given(known).negated(),
            Self::AtLeast(count, parts) => {
                Self::at_least(*count, parts.iter().map(|part| part.given(known)).collect())
            }
        }
    }

    /// Makes the tests under a `not` read only trusted paths. A process chooses its invoked name,
    /// and a user can fake a path, so those may raise an alert but must not satisfy an exception.
    pub fn with_trusted_exceptions(&self, is_exception: bool) -> Self {
        self.guarded(is_exception, &[])
    }

    /// `waived` lists the processes whose `untrusted` field the exception tests itself, and so
    /// needs no guard for.
    fn guarded(&self, is_exception: bool, waived: &[Relation]) -> Self {
        match self {
            Self::Test(field, test) if is_exception => {
                let resolved = field.spec().trusted.unwrap_or(*field);
                // Tests for null keep the real field, or an untrusted path would pass as an unknown
                // one.
                let guarded = resolved.spec().guarded.filter(|guarded| {
                    !matches!(**test, Test::Null | Test::Exists)
                        && guarded.spec().guard.is_some_and(|relation| !waived.contains(&relation))
                });
                Self::Test(guarded.unwrap_or(resolved), test.clone())
            }
            Self::Constant(_) | Self::Test(..) => self.clone(),
            Self::Not(inner) => inner.guarded(!is_exception, &[]).negated(),
            Self::AtLeast(count, parts) => {
                let is_waived = |relation: &Relation| {
                    let field = FieldId::named(&relation.name("untrusted"));
                    waived.contains(relation)
                        || (*count == parts.len() && parts.iter().any(|it| it.tests_only(field)))
                };
                let waived = Vec::from_iter(
                    Relation::ALL.into_iter().filter(|it| is_exception && is_waived(it)),
                );
                Self::AtLeast(
                    *count,
                    parts.iter().map(|it| it.guarded(is_exception, &waived)).collect(),
                )
            }
        }
    }

    /// Whether the expression only tests `field` for values.
    fn tests_only(&self, field: Option<FieldId>) -> bool {
        match self {
            Self::Test(tested, test) => Some(*tested) == field && !matches!(**test, Test::Null),
            Self::AtLeast(_, parts) => parts.iter().all(|part| part.tests_only(field)),
            Self::Constant(_) | Self::Not(_) => false,
        }
    }

    /// Derives the expression's requirements from those that `of_test` gives each test. Returns
    /// `None` if it can hold without any.
    pub fn requirements<T>(
        &self,
        of_test: &impl Fn(FieldId, &Test) -> Option<(T, u32)>,
    ) -> Option<Requirements<T>> {
        match self {
            Self::Constant(false) => Some(Requirements { one_of: Vec::new(), commonness: 0 }),
            Self::Constant(true) | Self::Not(_) => None,
            Self::Test(field, test) => of_test(*field, test)
                .map(|(needed, commonness)| Requirements { one_of: vec![needed], commonness }),
            Self::AtLeast(count, parts) => {
                // Among any `enough` parts at least one holds, so require the rarest ones.
                let enough = parts.len() - count + 1;
                let mut known: Vec<_> =
                    parts.iter().filter_map(|it| it.requirements(of_test)).collect();
                known.sort_by_key(|part| (part.commonness, part.one_of.len()));
                let commonness = known.get(enough - 1)?.commonness;
                let one_of = known.into_iter().take(enough).flat_map(|part| part.one_of).collect();
                Some(Requirements { one_of, commonness })
            }
        }
    }

    pub fn for_each_test(&self, visit: &mut impl FnMut(FieldId, &Test)) {
        match self {
            Self::Constant(_) => {}
            Self::Test(field, test) => visit(*field, test),
            Self::Not(inner) => inner.for_each_test(visit),
            Self::AtLeast(_, parts) => parts.iter().for_each(|part| part.for_each_test(visit)),
        }
    }
}

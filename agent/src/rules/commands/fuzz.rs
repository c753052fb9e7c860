//! Fuzzes the test cases of rules.

use std::io;
use std::sync::{Arc, LazyLock};

use super::cases;
use crate::fuzz::{Target, text, texts, yaml_examples};
use crate::remarks::Remarks;
use crate::rules::RuleSet;
use crate::rules::tests::valid;
use crate::yaml;

const MANUAL: &str = include_str!("../../../../docs/rules.md");

pub const CASES: Target = Target {
    name: "rule-cases",
    seeds: || texts(yaml_examples(MANUAL).into_iter().filter(|it| it.contains("cases:"))),
    run: |input| {
        static SET: LazyLock<Arc<RuleSet>> =
            LazyLock::new(|| valid(yaml_examples(MANUAL)[0]).into());
        let (document, mut remarks) =
            (yaml::documents(text(input)?).ok()?.pop()?, Remarks::default());
        let cases = cases::read_document(&document, "/proc/none".as_ref(), &SET, &mut remarks)?;
        (cases::run(&mut io::sink(), &cases, &SET).unwrap() && remarks.errors == 0).then_some(())
    },
};

//! Fuzzes the splitting and the rewriting of rules.

use agent_base::diagnostics::Diagnostics;
use agent_testing::fuzz::{Target, texts};

use super::{Builder, Part, files};

const RULES: &str = r#"import "math" /* rule */ global private rule a { condition: filesize > 0 }
rule b : tag { meta: text = "rule \" }" strings: $a = { 61 62 63 [1-] ( 6? | ~?5 ) } $b = /rule\/{2}/ // }
condition: a and (not filename matches /x/ or $a) and for any i in (0..filesize) : ($b at i) }
private rule c { condition: any of (b*) or extension == ".sh" }"#;

/// What boreal takes as a whole must load rule by rule too.
pub const YARA: Target = Target {
    name: "yara",
    seeds: || texts([RULES]),
    run: |input| {
        let text = files::decode(input).ok()?;
        let mut builder = Builder::default();
        let parts = [Part { file: "a.yar".into(), line: 1, text }];
        builder.add(&parts, &mut Diagnostics::default());
        let whole = boreal_parser::parse(&parts[0].text).ok()?.components;
        let rules =
            whole.iter().filter(|it| matches!(it, boreal_parser::file::YaraFileComponent::Rule(_)));
        assert!(builder.loaded + builder.failed >= rules.count());
        (builder.loaded == 3).then_some(())
    },
};

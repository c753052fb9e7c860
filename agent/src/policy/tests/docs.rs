use crate::event::reference::assert_current;
use crate::policy::{builtin, parse};

#[test]
fn every_example_in_the_manual_loads() {
    let blocks = include_str!("../../../../docs/policies.md").split("```yaml\n").skip(1);
    let examples: Vec<_> = blocks.filter_map(|block| block.split("```").next()).collect();
    assert!(examples.len() >= 5);
    for example in examples {
        let loaded = parse(example, false);
        assert_eq!(loaded.remarks, [], "{example}");
        assert!(!loaded.policies.is_empty(), "{example}");
    }
}

#[test]
fn the_reference_of_builtin_policy_rules_is_current() {
    let text = format!(
        "# Built-in policy rules\n\nGenerated from [`builtin.yml`](../agent/policies/builtin.yml), \
         which has each rule's paths and addresses. A [policy](policies.md) names them under \
         `builtin`. The names are vArmor's; case doesn't matter, and `_` is `-`.\n\n{}",
        builtin::table(|name| format!("`{name}`")).markdown()
    );
    assert_current("builtin-policy-rules.md", &text);
}

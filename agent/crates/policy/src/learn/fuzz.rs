//! Fuzzes learning, where a workload chooses the names.

use agent_base::diagnostics::Diagnostics;
use agent_event::recording;
use agent_testing::fuzz::{Target, texts};

use super::behavior::Behavior;
use super::render;
use crate::parse;
use crate::selector::Selector;
use crate::tests::learning::every_kind_of_alert;

/// Whatever was recorded, the policy that is learnt from it must load.
pub const LEARN: Target = Target {
    name: "learn",
    seeds: || {
        let alerts = every_kind_of_alert();
        texts(
            alerts
                .chunks(3)
                .map(|some| some.iter().map(|it| format!("{it}\n")).collect::<String>()),
        )
    },
    run: |input| {
        let mut behavior = Behavior::new(None);
        let take = &mut |alert| {
            behavior.add(&alert);
            Ok(true)
        };
        recording::read_lines(input, &mut Diagnostics::default(), take).ok()?;
        (behavior.alerts > 0).then_some(())?;
        let text = render::policy(("learnt", false), &Selector::Command, None, &behavior);
        assert_eq!(parse(&text, true).errors().next(), None, "{text}");
        Some(())
    },
};

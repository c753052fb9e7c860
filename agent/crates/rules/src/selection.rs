//! A Sigma selection on its own, by which a sink leaves events out.

use agent_base::diagnostics::Diagnostics;
use agent_base::yaml_files::File;
use agent_common::kind::Kind;
use agent_event::Event;

use crate::field_cache::FieldCache;
use crate::matching::Expression;
use crate::parse::Compiler;

/// Tests live events.
pub struct Selection {
    /// Simplified for each kind of event.
    by_kind: Vec<Expression>,
    cache: FieldCache,
}

impl Selection {
    /// Each of the file's documents is a mapping of fields or a list of such mappings, or else a whole
    /// `detection` with its `condition`. An event matches if it matches any.
    pub fn compile(file: &File, diagnostics: &mut Diagnostics) -> Self {
        let (mut compiler, kinds, mut parts) =
            (Compiler::default(), Kind::events().collect(), Vec::new());
        let documents = file.documents("selection", &mut compiler.diagnostics);
        for mut document in documents {
            document.lower_keys(&["condition"]);
            parts.extend(match document.get("condition") {
                Some(_) => compiler.detection(&document, &[], kinds).map(|it| it.expression),
                None => Some(compiler.selection(&document, document.line, kinds)),
            });
        }
        diagnostics.append(compiler.diagnostics);
        // It hides events as an exception hides alerts, so no process may meet it by choosing a name.
        let expression = Expression::any(parts).with_trusted_exceptions(true);
        let by_kind = Kind::ALL.iter().map(|&kind| expression.given(&|it| it.fixed_by(kind)));
        Self { by_kind: by_kind.collect(), cache: FieldCache::default() }
    }

    /// Whether the event matches.
    pub fn matches(&mut self, event: &Event) -> bool {
        self.by_kind[event.kind as usize].holds(&mut self.cache.begin(event))
    }
}

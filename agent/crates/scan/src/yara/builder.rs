//! Compiles YARA rules one by one, and names those that can't run.

use std::collections::{BTreeSet, HashMap, HashSet};

use agent_base::diagnostics::{Diagnostics, Place};
use boreal::Compiler;
use boreal::compiler::CompilerBuilder;
use boreal::module::Console;

use super::lexer::{self, Item, Kind, Lines, Token};
use super::variables::{self, OF_NAME};
use super::{CLUES, Definition, LongRule, Part, RuleId, Rules, rewrite};
use crate::counts::SignatureCounts;
use crate::signatures::Subject;

/// What later rules of a namespace need to know of one that has compiled.
struct Compiled {
    /// As it is searched for by itself.
    text: String,
    /// The indexes of the rules that it depends on, at any remove.
    needs: BTreeSet<usize>,
    /// The numbers of the clue rules of its long strings, and of those of the rules that it needs.
    clues: BTreeSet<usize>,
    tests_name: bool,
}

#[derive(Default)]
struct Namespace<'a> {
    name: String,
    imports: String,
    /// The modules that it imports, and that boreal lacks.
    missing: Vec<&'a str>,
    rules: Vec<Compiled>,
    by_name: HashMap<&'a str, usize>,
    globals: BTreeSet<usize>,
}

impl Namespace<'_> {
    /// The rules that the token at the start of `tokens` stands for, as a name or as `prefix*`.
    fn named_by(&self, tokens: &[Token]) -> Vec<usize> {
        match tokens {
            [word, star, end, ..] if star.text == "*" && [",", ")"].contains(&end.text) => {
                let named = self.by_name.iter().filter(|(name, _)| name.starts_with(word.text));
                named.map(|(_, &index)| index).collect()
            }
            _ => {
                Vec::from_iter(tokens.first().and_then(|word| self.by_name.get(word.text).copied()))
            }
        }
    }
}

#[derive(Default)]
pub struct Builder {
    compiler: Option<Compiler>,
    definitions: Vec<Definition>,
    name_bound: HashSet<RuleId>,
    long_rules: Vec<LongRule>,
    namespaces: usize,
    clues: usize,
    pub loaded: usize,
    pub failed: usize,
}

/// A cause, and how many lines into the rule it is.
type Failure = (String, usize);

fn compile(compiler: &mut Compiler, text: &str, namespace: &str) -> Result<(), Failure> {
    compiler.add_rules_str_in_namespace(text, namespace).map(drop).map_err(|error| {
        let diagnostic = error.to_diagnostic();
        let offset = diagnostic.labels.first().map_or(0, |label| label.range.start);
        (diagnostic.message, Lines::new(text, 0).at(offset))
    })
}

fn new_compiler(definitions: &[Definition]) -> Compiler {
    let mut compiler = CompilerBuilder::new().add_module(Console::with_callback(drop)).build();
    // The first definition of a name holds, so that is the operator's last.
    definitions.iter().rev().for_each(|it| _ = compiler.define_symbol(&it.name, it.value()));
    for (name, value) in variables::of(&Subject::default(), b"") {
        compiler.define_symbol(name, value);
    }
    compiler
}

impl Builder {
    pub fn define(&mut self, definitions: Vec<Definition>) {
        self.definitions = definitions;
    }

    fn compile(&mut self, text: &str, namespace: &str) -> Result<(), Failure> {
        compile(
            self.compiler.get_or_insert_with(|| new_compiler(&self.definitions)),
            text,
            namespace,
        )
    }

    pub fn add(&mut self, parts: &[Part], diagnostics: &mut Diagnostics) {
        self.namespaces += 1;
        let mut namespace = Namespace { name: self.namespaces.to_string(), ..Namespace::default() };
        let (before, mut lacks_global) = (self.loaded, false);
        for Part { file, line, text } in parts {
            let mut lines = Lines::new(text, *line);
            for item in lexer::items(text) {
                let Err((cause, offset)) = self.add_item(text, &item, &mut namespace) else {
                    continue;
                };
                let what = match item.after("rule").filter(|name| name.kind == Kind::Word) {
                    Some(name) if item.is_global() => {
                        format!("the file, with its global rule {:.128},", name.text)
                    }
                    Some(name) => format!("the rule {:.128}", name.text),
                    None => "this part".into(),
                };
                let fix = match cause.strip_prefix("unknown identifier ") {
                    Some(name) if namespace.missing.contains(&name) => {
                        "the agent has no such module"
                    }
                    Some(_) => "if that is a variable, give it with --define",
                    None => "correct or remove it",
                };
                let place =
                    Place { file: file.as_str().into(), line: lines.at(item.range.start) + offset };
                diagnostics.add(
                    place,
                    false,
                    format_args!("{cause:.300}, so {what} is left out"),
                    fix,
                );
                lacks_global |= item.is_global();
                self.failed += 1;
            }
        }
        // Without their global rule, the others would match files that they aren't meant for.
        if lacks_global {
            let _ = self
                .compile("global private rule __left_out { condition: false }", &namespace.name);
            self.long_rules.retain(|rule| rule.id.0 != namespace.name);
            (self.failed, self.loaded) = (self.failed + self.loaded - before, before);
        }
    }

    fn add_item<'a>(
        &mut self,
        text: &str,
        item: &Item<'a>,
        namespace: &mut Namespace<'a>,
    ) -> Result<(), Failure> {
        let Some(name) = item.after("rule") else {
            let import = &text[item.range.clone()];
            match self.compile(import, &namespace.name) {
                Ok(()) => namespace.imports.extend([import, "\n"]),
                // Only the rules that use the module can't run, and each says so.
                Err(_) if item.after("import").is_some() && item.tokens.len() == 2 => {
                    namespace.missing.push(item.tokens[1].text)
                }
                Err(failure) => return Err(failure),
            }
            return Ok(());
        };
        let (condition, mut needs) = (item.condition(), namespace.globals.clone());
        let mut testing_name = HashSet::new();
        for (at, token) in condition.iter().enumerate().filter(|(_, it)| it.kind == Kind::Word) {
            let named = namespace.named_by(&condition[at..]);
            let is_variable = OF_NAME.contains(&token.text)
                && self.definitions.iter().all(|it| it.name != token.text);
            if is_variable || named.iter().any(|&index| namespace.rules[index].tests_name) {
                testing_name.insert(token.start);
            }
            needs.extend(
                named
                    .iter()
                    .flat_map(|&index| namespace.rules[index].needs.iter().copied().chain([index])),
            );
        }
        let mut edits = rewrite::size_edits(condition);
        edits.extend(rewrite::name_edits(
            condition,
            &|token| testing_name.contains(&token.start),
            0,
        ));
        let usual = rewrite::apply(text, item, edits.clone());
        let long_strings = rewrite::long_strings(item);
        let needed = || needs.iter().map(|&index| &namespace.rules[index]);
        let mut clues = BTreeSet::from_iter(needed().flat_map(|it| it.clues.iter().copied()));
        let tests_name = !testing_name.is_empty() || needed().any(|it| it.tests_name);
        edits.extend(long_strings.iter().map(|it| it.edit.clone()));
        let alone = rewrite::apply(text, item, edits);

        let scanner = (!long_strings.is_empty() || !clues.is_empty()).then(|| {
            let mut compiler = new_compiler(&self.definitions);
            let before = [&namespace.imports].into_iter().chain(needed().map(|it| &it.text));
            before
                .chain([&alone])
                .try_for_each(|it| compile(&mut compiler, it, &namespace.name))?;
            Ok(compiler.finalize())
        });
        let scanner = scanner.transpose()?;
        self.compile(&usual, &namespace.name)?;
        for long_string in &long_strings {
            clues.insert(self.add_clues(&long_string.clues)?);
        }
        let id = (namespace.name.clone(), name.text.to_owned());
        self.name_bound.extend(tests_name.then(|| id.clone()));
        self.long_rules.extend(scanner.map(|scanner| LongRule {
            id,
            clues: clues.clone(),
            scanner,
        }));
        namespace.globals.extend(item.is_global().then_some(namespace.rules.len()));
        namespace.by_name.insert(name.text, namespace.rules.len());
        namespace.rules.push(Compiled { text: alone, needs, clues, tests_name });
        self.loaded += 1;
        Ok(())
    }

    /// Adds a rule that matches if the content has all of them, and returns its number.
    fn add_clues(&mut self, clues: &[Vec<u8>]) -> Result<usize, Failure> {
        let strings = String::from_iter(
            clues.iter().map(|it| format!("$ = {{ {} }} ", const_hex::encode(it))),
        );
        let body = match clues {
            [] => "condition: true".into(),
            _ => format!("strings: {strings} condition: all of them"),
        };
        self.clues += 1;
        self.compile(&format!("rule _{} {{ {body} }}", self.clues), CLUES).map(|()| self.clues)
    }

    pub fn finish(self, counts: &mut SignatureCounts) -> Option<Rules> {
        let Self { compiler, definitions, name_bound, long_rules, loaded, failed, .. } = self;
        counts.yara_rules = loaded;
        counts.unsupported.extend((failed > 0).then(|| ("YARA".into(), failed)));
        let scanner = compiler.filter(|_| loaded > 0)?.finalize();
        Some(Rules { scanner, definitions, name_bound, long_rules })
    }
}

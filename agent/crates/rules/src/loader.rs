//! Takes rule files from their text to a rule set.

use std::path::Path;

use agent_base::diagnostics::Diagnostics;
use agent_base::yaml;
use agent_base::yaml_files::{self, File};

use crate::options::Options;
use crate::parse::{self, Compiler, ParsedRule};
use crate::set::RuleSet;
use crate::{builtin, link, provenance, unusable};

/// A rule set, with the errors and warnings of its files.
pub type Loaded = yaml_files::Loaded<RuleSet>;

/// Reads and compiles the rules, and collects every error and warning.
pub fn load(options: &Options) -> Loaded {
    load_visiting(options, &mut |_| {})
}

/// Like [`load`], but first passes each folder and file to `before_reading`, so that the caller can
/// watch it for changes.
pub fn load_visiting(options: &Options, before_reading: &mut dyn FnMut(&Path)) -> Loaded {
    let mut compiler = Compiler::default();
    let found = yaml_files::find(&options.paths, "rule", &mut compiler.diagnostics, before_reading);
    let set = compile(&found.files, options, &mut compiler);
    if compiler.diagnostics.errors == 0 {
        unusable::refuse_folders(&found.files, &set, options, &mut compiler.diagnostics);
    }
    for (place, paths) in compiler.paths {
        yaml_files::warn_of_symlinks(place, &paths, &mut compiler.diagnostics);
    }
    Loaded { digest: set.digest.clone(), content: set, diagnostics: compiler.diagnostics.sorted() }
}

pub fn compile(files: &[File], options: &Options, compiler: &mut Compiler) -> RuleSet {
    let builtin: Vec<File> =
        builtin::FILES.iter().map(|&(name, text)| File::builtin(name, text)).collect();
    // Users' rules may use the built-in lists, even without the built-in rules.
    for file in builtin.iter().chain(files) {
        compiler.diagnostics.enter(&file.name);
        parse::pipelines(&file.text).iter().for_each(|it| compiler.read_pipeline(it));
    }
    let builtin = if options.without_builtin { &[] } else { &builtin[..] };
    let mut parsed_rules = Vec::new();
    builtin.iter().for_each(|file| read_documents(file, compiler, &mut parsed_rules));
    // Built-in rules list each path both with and without its symlinks, so they need no warning.
    compiler.paths.clear();
    files.iter().for_each(|file| read_documents(file, compiler, &mut parsed_rules));
    let digest = yaml_files::digest(builtin.iter().chain(files));
    let root_only = provenance::RootOnly(compiler.patterns_of(&provenance::ROOT_ONLY_LISTS)).into();
    let lists = std::mem::take(&mut compiler.placeholders);
    RuleSet {
        digest,
        root_only,
        lists,
        ..link::link(parsed_rules, options, &mut compiler.diagnostics)
    }
}

fn read_documents(file: &File, compiler: &mut Compiler, parsed_rules: &mut Vec<ParsedRule>) {
    let File { name, origin, is_named, .. } = file;
    let mut documents = file.documents("rule", &mut compiler.diagnostics);
    documents.iter_mut().for_each(parse::lower_keys);
    documents.retain(|document| !parse::is_pipeline(document));
    if documents.iter().any(unusable::is_falco) {
        let place = compiler.diagnostics.place(0);
        let cause = if *is_named {
            "these are Falco rules"
        } else {
            "left out, since these are Falco rules"
        };
        return compiler.diagnostics.add(place, *is_named, cause, unusable::FALCO_FIX);
    }
    let has_sigma = |document: &yaml::Node| document.items().iter().any(parse::is_sigma);
    if !is_named && !documents.is_empty() && !documents.iter().any(has_sigma) {
        return compiler.diagnostics.warn(
            0,
            "left out, since it has nothing of a Sigma rule",
            "move it elsewhere",
        );
    }
    let mut diagnostics = Diagnostics::default();
    diagnostics.enter(name);
    parse::expand(documents, &mut diagnostics, &mut |document| {
        parsed_rules.extend(compiler.parse_document(document, origin))
    });
    compiler.diagnostics.append(diagnostics);
}

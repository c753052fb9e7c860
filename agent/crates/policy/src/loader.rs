//! Takes policy files from their text to validated policies.

use std::path::{Path, PathBuf};

use agent_base::yaml;
use agent_base::yaml_files::{self, File};

use crate::model::Policy;
use crate::reader::Reader;
use crate::validate::{MAX_POLICIES, check, check_together, warn_of_bare_folders};
use crate::{native, object};

/// Policies, with the errors and warnings of their files.
pub type Loaded = yaml_files::Loaded<Vec<Policy>>;

/// Which policies to load.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// Policy files, and folders of them.
    pub paths: Vec<PathBuf>,
    /// Whether a part that the agent can't enforce is a warning rather than an error.
    pub accept_partial: bool,
    /// Whether an API server will give the addresses of Services and pods.
    pub has_cluster: bool,
}

/// Reads the policies, and collects every error and warning.
pub fn load(options: &Options) -> Loaded {
    load_visiting(options, &mut |_| {})
}

/// Like [`load`], but first passes each folder and file to `before_reading`, so that the caller can
/// watch it for changes.
pub fn load_visiting(options: &Options, before_reading: &mut dyn FnMut(&Path)) -> Loaded {
    let Options { accept_partial, has_cluster, .. } = *options;
    let mut reader = Reader { accept_partial, has_cluster, ..Reader::default() };
    let mut found =
        yaml_files::find(&options.paths, "policy", &mut reader.diagnostics, before_reading);
    // Policies have no test cases, so `web.test.yml` is a policy like any other.
    for path in &found.cases {
        let text = yaml_files::read(path, &mut reader.diagnostics);
        found.files.extend(text.map(|text| File::new(path, text.into(), true)));
    }
    let (policies, digest) = (read(&found.files, &mut reader), yaml_files::digest(&found.files));
    for (place, paths) in reader.paths {
        yaml_files::warn_of_symlinks(place, &paths, &mut reader.diagnostics);
    }
    policies.iter().for_each(|policy| warn_of_bare_folders(policy, &mut reader.diagnostics));
    Loaded { content: policies, digest, diagnostics: reader.diagnostics.sorted() }
}

/// Reads policies from a text, as if it were a file named `policy.yml`.
pub fn parse(text: &str, accept_partial: bool) -> Loaded {
    let mut reader = Reader { accept_partial, ..Reader::default() };
    let file = File::new("policy.yml".as_ref(), text.to_owned().into(), true);
    let (digest, policies) = (yaml_files::digest([&file]), read(&[file], &mut reader));
    Loaded { content: policies, digest, diagnostics: reader.diagnostics.sorted() }
}

/// Reads one object that an API server has sent. `origin` stands for its file. The error has the
/// cause and the fix of each mistake.
pub fn parse_object(
    object: &serde_json::Value,
    origin: &str,
    accept_partial: bool,
) -> Result<Policy, Vec<String>> {
    let mut reader = Reader { accept_partial, has_cluster: true, ..Reader::default() };
    reader.diagnostics.enter(&origin.into());
    let mut policies = Vec::new();
    read_document(&object::from_json(object), &mut reader, &mut policies);
    let errors = reader.diagnostics.sorted().into_iter().filter(|it| it.is_error);
    policies.pop().ok_or_else(|| errors.map(|it| it.text).collect())
}

fn read(files: &[File], reader: &mut Reader) -> Vec<Policy> {
    let mut policies = Vec::new();
    for file in files {
        let documents = file.documents("policy", &mut reader.diagnostics);
        for document in documents.iter().flat_map(object::unlisted) {
            read_document(document, reader, &mut policies);
        }
    }
    check_together(&policies, &mut reader.diagnostics);
    policies
}

fn read_document(document: &yaml::Node, reader: &mut Reader, policies: &mut Vec<Policy>) {
    if policies.len() > MAX_POLICIES {
        return;
    }
    let errors = reader.diagnostics.errors;
    let policy = match object::is_object(document) {
        true => object::read(reader, document),
        false => native::read(reader, document),
    };
    let Some(policy) = policy else { return };
    check(&policy, &mut reader.diagnostics);
    // Drop a policy with errors, because the rest of it may select or allow more than was meant.
    if reader.diagnostics.errors == errors {
        policies.push(policy);
    }
}

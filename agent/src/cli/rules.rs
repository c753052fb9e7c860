//! `agent rules`, and the flags that `agent replay` shares with it.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use agent_base::diagnostics::{Diagnostic, Diagnostics, Place};
use agent_event::redact::Redaction;
use agent_rules::{Loaded, RuleSet, cases, listing, load};

use super::exit::{Error, Exit, FAILURE, SUCCESS};
use super::output::print;
use crate::config::{self, Config, Options};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report every error in rule files. Exits 0 if there is none
    Check(RuleSelection),
    /// List the rules at the paths, or else the built-in ones, and say why any is skipped
    List {
        #[command(flatten)]
        selection: RuleSelection,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run the cases in NAME.test.yml against the rules in NAME.yml. Exits 1 if one fails
    Test(RuleSelection),
    /// List the fields that rules can use
    Fields {
        /// A log source's category, such as process_creation or file_open
        category: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct RuleSelection {
    /// Rule files, or folders of them
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    flags: RuleFlags,
}

/// The flags of `agent run` that choose rules, besides the paths.
#[derive(clap::Args)]
pub struct RuleFlags {
    /// Leave the built-in rules out
    #[arg(long)]
    no_builtin_rules: bool,
    /// Turn off the rule with this id, name or title
    #[arg(long, value_name = "RULE")]
    disable_rule: Vec<String>,
    /// Take the rules and their settings from this config file. Flags win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl RuleFlags {
    fn resolve(self, paths: Vec<PathBuf>) -> Result<Config, config::Error> {
        self.resolve_redacting(paths, Vec::new())
    }

    pub fn resolve_redacting(
        self,
        paths: Vec<PathBuf>,
        redact: Vec<Redaction>,
    ) -> Result<Config, config::Error> {
        Options::with_rules(paths, self.no_builtin_rules, self.disable_rule, redact)
            .resolve(self.config.as_deref())
    }
}

/// Logs the diagnostics, and returns the rules unless one is an error.
pub fn valid(loaded: Loaded, with_warnings: bool) -> Result<Arc<RuleSet>, Error> {
    match loaded.report(with_warnings) {
        true => Ok(Arc::new(loaded.content)),
        false => Err(Error::Invalid(loaded.errors().count(), "rules")),
    }
}

/// Logs the diagnostics, and fails if any is an error. `what` names the input in that message.
pub fn report(diagnostics: Diagnostics, what: &'static str) -> Result<(), Error> {
    let errors = diagnostics.errors;
    diagnostics.sorted().iter().for_each(Diagnostic::log);
    if errors == 0 { Ok(()) } else { Err(Error::Invalid(errors, what)) }
}

impl Command {
    pub fn run(self) -> Exit {
        let mut text = Vec::new();
        let has_passed = self.write_to(&mut text)?;
        print(String::from_utf8_lossy(&text).as_bytes())?;
        Ok(if has_passed { SUCCESS } else { FAILURE })
    }

    /// Returns false if a test case failed.
    fn write_to(self, out: &mut impl Write) -> Result<bool, Error> {
        match self {
            Self::Check(RuleSelection { paths, flags }) => {
                let Config { rules: options, outputs, .. } = flags.resolve(paths)?;
                let mut diagnostics = Diagnostics::default();
                crate::pipeline::outputs::drops(&outputs, &mut diagnostics);
                report(diagnostics, "outputs")?;
                let loaded = load(&options);
                let warnings = loaded.diagnostics.len();
                let set = valid(loaded, true)?;
                listing::summary(out, &set, options.paths.is_empty(), warnings)?;
            }
            Self::List { selection: RuleSelection { paths, flags }, json } => {
                let options = flags.resolve(paths)?.rules;
                listing::rules(
                    out,
                    &*valid(load(&options), false)?,
                    options.paths.is_empty(),
                    json,
                )?;
            }
            Self::Test(RuleSelection { paths, flags }) => {
                let mut options = flags.resolve(paths)?.rules;
                let mut diagnostics = Diagnostics::default();
                let suites = cases::find(&mut options.paths);
                let set = valid(load(&options), false)?;
                let suites = cases::read(&suites, &set, &mut diagnostics);
                if suites.is_empty() && diagnostics.errors == 0 {
                    let place = Place::of_file(
                        options.paths.first().map_or("agent rules test".as_ref(), |it| it),
                    );
                    diagnostics.add(
                        place,
                        true,
                        "no test cases",
                        "write NAME.test.yml beside the rule's NAME.yml",
                    );
                }
                report(diagnostics, "test cases")?;
                return Ok(cases::run(out, &suites, &set)?);
            }
            Self::Fields { category } => {
                let mut diagnostics = Diagnostics::default();
                diagnostics.enter(&"agent rules fields".into());
                listing::fields(out, category.as_deref(), &mut diagnostics)?;
                report(diagnostics, "command")?;
            }
        }
        Ok(true)
    }
}

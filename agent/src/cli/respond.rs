//! `agent respond`.

use std::path::Path;

use agent_event::response::{Action, Extent, Target};

use super::exit::{Error, Exit};
use super::flags::ReportFlags;
use super::output::print;
use crate::monitor::control::{Request, client};
use crate::respond::cgroup::Cgroup;
use crate::respond::holds::Holds;
use crate::respond::{self, Report};

#[derive(clap::Args)]
pub struct Respond {
    action: Action,
    #[command(flatten)]
    target: TargetFlags,
    /// Only list the processes that it would reach
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    report: ReportFlags,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct TargetFlags {
    /// A process with its descendants, by `process.pid`
    #[arg(long)]
    pid: Option<u32>,
    /// A login with all that it has started, by `login.id`
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// A container, by its id, the start of that, or its name
    #[arg(long, value_name = "ID")]
    container: Option<String>,
    /// A cgroup with those below it, by `process.cgroup.path`
    #[arg(long, value_name = "PATH")]
    cgroup: Option<String>,
    /// With thaw or release: all that is frozen, or all that is isolated
    #[arg(long)]
    all: bool,
}

impl TargetFlags {
    fn chosen(self) -> Option<Target> {
        let ids = [self.pid.map(|it| it.to_string()), self.session, self.container, self.cgroup];
        let extents = [Extent::Process, Extent::Session, Extent::Container, Extent::Cgroup];
        extents.into_iter().zip(ids).find_map(|(extent, id)| Some(Target { extent, id: id? }))
    }
}

impl Respond {
    pub fn run(self) -> Exit {
        let request = respond::Request {
            action: self.action,
            target: self.target.chosen(),
            is_dry_run: self.dry_run,
        };
        let lifts = matches!(self.action, Action::Thaw | Action::Release);
        if request.target.is_none() && !lifts {
            return Err(Error::NeedsTarget);
        }
        let state_dir = self.report.agent.state_dir()?;
        let reports: Vec<Report> = match client::ask(&state_dir, Request::Respond(request.clone()))
        {
            Err(client::Error::NotRunning(_)) if lifts => lift_alone(&state_dir, request)?,
            answer => answer?,
        };
        print(match self.report.json {
            true => {
                format!("{:#}\n", serde_json::json!({ "format_version": 1, "responses": reports }))
            }
            false => reports.iter().map(ToString::to_string).collect(),
        })
    }
}

/// A hold outlasts the agent, so it can be ended without one.
fn lift_alone(state_dir: &Path, mut request: respond::Request) -> Result<Vec<Report>, Error> {
    if let Some(Target { extent: Extent::Cgroup, id }) = &mut request.target
        && let Some(cgroup) = Cgroup::at(id)?
    {
        *id = cgroup.path();
    }
    let reports = Holds::load(state_dir)?.lift(
        request.action,
        request.target.as_ref(),
        request.is_dry_run,
    )?;
    if !reports.is_empty() && !request.is_dry_run {
        log::warn!("no agent is running, so no event records this");
    }
    Ok(reports)
}

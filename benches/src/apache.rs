//! Debian's Apache, serving one page on loopback.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;

use crate::daemon::Daemon;
use crate::run::Run;
use crate::workload::{SERVER, free_address};

const PROGRAM: &str = "usr/sbin/apache2";

pub struct Apache {
    address: SocketAddr,
    _daemon: Daemon,
}

impl Apache {
    pub fn start(run: &Run, confine: impl FnOnce(&mut Command) -> Result<()>) -> Result<Self> {
        let (address, config) = (free_address(SERVER)?, run.folder.join("apache.conf"));
        let modules = run.package_with(PROGRAM)?.join("usr/lib/apache2/modules");
        let (folder, modules) = (run.folder.display(), modules.display());
        fs::write(run.folder.join("page"), "x".repeat(4096))?;
        fs::write(
            &config,
            format!(
                "LoadModule mpm_event_module \"{modules}/mod_mpm_event.so\"\n\
                 LoadModule authz_core_module \"{modules}/mod_authz_core.so\"\n\
                 ServerRoot \"{folder}\"\nDefaultRuntimeDir \"{folder}\"\nDocumentRoot \"{folder}\"\n\
                 PidFile apache.pid\nErrorLog apache.log\nServerName localhost\nListen {address}\n\
                 ListenBacklog 2048\nUser #65534\nGroup #65534\n\
                 StartServers 1\nServerLimit 1\nThreadsPerChild 25\nMaxRequestWorkers 25\n"
            ),
        )?;
        let mut command = run.tool(PROGRAM)?;
        // Without a session of its own, it would signal our whole process group as it stops.
        confine(command.args(["-DNO_DETACH", "-f"]).arg(config))?;
        let daemon = Daemon::start(run, "apache", &mut command, None)?;
        daemon.wait_until_listening(address)?;
        Ok(Self { address, _daemon: daemon })
    }

    pub fn url(&self) -> String {
        format!("http://{}/page", self.address)
    }
}

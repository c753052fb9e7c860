//! `agent top`, on a pseudo-terminal.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        top_shows_a_live_agent_and_gives_the_terminal_back in NO_LSM,
    ]
}

const RULE: &str = "title: Marked command\nlevel: high\n\
                    logsource: { product: linux, category: process_creation }\n\
                    detection: { marked: { CommandLine|contains: hunter2 }, condition: marked }\n";
const LEAVE_SCREEN: &str = "\x1b[?25h\x1b[?1049l";

struct Terminal {
    outside: File,
    inside: File,
}

impl Terminal {
    fn open() -> Self {
        let outside = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        unlockpt(&outside).unwrap();
        rustix::io::ioctl_fionbio(&outside, true).unwrap();
        let path = ptsname(&outside, Vec::new()).unwrap().into_string().unwrap();
        let inside = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path);
        Self { outside: outside.into(), inside: inside.unwrap() }
    }

    fn end(&self) -> Stdio {
        self.inside.try_clone().unwrap().into()
    }

    fn stty(&self, args: &[&str]) -> Vec<u8> {
        Command::new(BUSYBOX).arg("stty").args(args).stdin(self.end()).output().unwrap().stdout
    }

    fn start_top(&self, agent: &Agent) -> Child {
        let mut top = agent_command(&["top", "--state-dir", text(&agent.state_dir)]);
        top.env("NO_COLOR", "1").stdin(self.end()).stdout(self.end()).spawn().unwrap()
    }

    /// What is drawn from now until `words` are.
    #[track_caller]
    fn until(&mut self, words: &str) -> String {
        let mut drawn = Vec::new();
        wait_for(words, || {
            // It ends with "would block".
            self.outside.read_to_end(&mut drawn).unwrap_err();
            Some(String::from_utf8_lossy(&drawn).into_owned()).filter(|it| it.contains(words))
        })
    }
}

fn top_shows_a_live_agent_and_gives_the_terminal_back() {
    let folder = scratch();
    let (rule, program) = (folder.join("rule.yml"), copy_of_true(&folder, "a\x1b[5mb"));
    fs::write(&rule, RULE).unwrap();
    let mut agent =
        Agent::start(&["--events", "exec", "--rules", text(&rule), "--redact", "secrets"]);
    let mut terminal = Terminal::open();
    terminal.stty(&["cols", "160", "rows", "40"]);
    let modes = terminal.stty(&["-g"]);
    let mut top = terminal.start_top(&agent);
    terminal.until("Recent alerts");
    assert_ne!(terminal.stty(&["-g"]), modes);

    let pids = [(); 5].map(|()| run(&program, &["true", "--password=hunter2"]));
    let command = format!(r#""{}/a\u{{1b}}[5mb" --password=[redacted]"#, text(&folder));
    let mut drawn = terminal.until(&format!("{}  {command}", pids[4]));
    drawn += &terminal.until("HIGH Marked command: exec root");
    drawn += &terminal.until("\x1b[Kexec  ");
    assert!(!drawn.contains("hunter2") && !drawn.contains("\x1b[5m"), "{drawn:?}");

    let piped = String::from_utf8(agent.command(&["top"]).stdout).unwrap();
    assert!(piped.contains("HIGH Marked command") && !piped.contains('\x1b'), "{piped}");

    kill_process(Pid::from_child(&top), Signal::TERM).unwrap();
    terminal.until(LEAVE_SCREEN);
    assert!(top.wait().unwrap().success());
    assert_eq!(terminal.stty(&["-g"]), modes);

    let mut top = terminal.start_top(&agent);
    terminal.until("Recent alerts");
    agent.kill();
    terminal.until("NO ANSWER");
    terminal.outside.write_all(b"q").unwrap();
    terminal.until(LEAVE_SCREEN);
    assert!(top.wait().unwrap().success());
    assert_eq!(terminal.stty(&["-g"]), modes);
    one_line_error(&agent.command(&["top"]), 1, &["no agent is ready"]);
}

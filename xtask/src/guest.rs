//! Boots a throw-away guest, with no network card, and runs a script in it as root.

use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use anyhow::{Context, Result, bail, ensure};

use crate::arch::Arch;
use crate::boot::Boot;
use crate::kernel::Kernel;
use crate::shell::{command, quoted, step};
use crate::{setup, userland};

const TIME_LIMIT: Duration = Duration::from_secs(2 * 60 * 60);
/// While one emulated CPU patches the kernel's code, as attaching a hook does, QEMU before 8.1
/// can let the other run a stale copy of it. That hits a breakpoint which is no longer there.
const STALE_CODE_CRASH: &str = "Oops: int3";
const MAX_BOOTS: usize = 3;
const MEMORY_MIB: u64 = 2048;
/// For translated code, of which QEMU would keep a gibibyte.
const CODE_CACHE_MIB: u64 = 384;
/// The most that one QEMU takes of this machine's memory.
const FOOTPRINT_MIB: u64 = MEMORY_MIB + CODE_CACHE_MIB + 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Batch,
    /// Beside other guests, so each line of output starts with this one's name.
    Labelled,
    Interactive,
    /// One CPU, whose clock advances a nanosecond for each instruction.
    CountInstructions,
}

pub struct Job<'a> {
    pub boot: Boot,
    pub mode: Mode,
    /// They go on the guest's `PATH`.
    pub programs: &'a [PathBuf],
    pub script: &'a str,
}

/// What few jobs need.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    /// Folders of this machine, which the guest can read at the same paths.
    pub shares: &'a [PathBuf],
    /// Where to put the file that the script leaves as `/job/result`.
    pub result: Option<&'a Path>,
    pub time_limit: Duration,
    /// A plugin for the emulator, with its arguments.
    pub plugin: Option<&'a str>,
}

impl Default for Surroundings<'_> {
    fn default() -> Self {
        Self { shares: &[], result: None, time_limit: TIME_LIMIT, plugin: None }
    }
}

#[derive(PartialEq)]
enum Ending {
    Done,
    /// Nothing had failed until then.
    EmulatorFault,
}

/// Shows a guest's output, with its name before each line. `log` gets every byte at once, so it
/// names the test that was running if this machine goes down.
fn relay(output: impl Read, name: &str, log: fs::File) -> Ending {
    let (mut has_failed, mut has_crashed) = (false, false);
    for line in BufReader::new(Tee(output, log)).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        println!("{name:<6} | {line}");
        has_failed |= line.contains("FAILED");
        has_crashed |= line.contains(STALE_CODE_CRASH);
    }
    if has_crashed && !has_failed { Ending::EmulatorFault } else { Ending::Done }
}

struct Tee<R>(R, fs::File);

impl<R: Read> Read for Tee<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.write_all(&buffer[..count]).map(|()| count)
    }
}

/// Each [`Mode::Labelled`] guest appends to a file here.
pub fn logs() -> PathBuf {
    setup::cache().join("logs")
}

/// How many guests may run at once: no more than there are cores, or than fit in the free memory.
pub fn room() -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let memory = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let mut words = memory.split_whitespace().skip_while(|word| *word != "MemAvailable:");
    let free_kib: u64 = words.nth(1).and_then(|number| number.parse().ok()).unwrap_or(0);
    ((free_kib / 1024 / FOOTPRINT_MIB) as usize).clamp(1, cores)
}

/// Installs and downloads what booting that guest needs. Guests that start together would all do so.
pub fn prepare(boot: Boot) -> Result<Kernel> {
    let arch = boot.arch();
    let qemu = ["qemu-system-x86", "qemu-system-arm"][arch as usize];
    setup::programs(&[(&emulator(arch), qemu), ("depmod", "kmod"), ("xz", "xz-utils")])?;
    userland::busybox(arch).and(userland::usr(arch))?;
    Kernel::get(boot.series())
}

fn emulator(arch: Arch) -> String {
    format!("qemu-system-{}", arch.name())
}

impl Job<'_> {
    /// Fails if the script does.
    pub fn run(&self) -> Result<()> {
        self.run_in(&Surroundings::default())
    }

    pub fn run_in(&self, surroundings: &Surroundings) -> Result<()> {
        static JOBS: AtomicUsize = AtomicUsize::new(0);
        let (kernel, busybox) = (prepare(self.boot)?, userland::busybox(self.boot.arch())?);
        let number = JOBS.fetch_add(1, Ordering::Relaxed);
        let folder = setup::cache().join(format!("job-{}-{number}", process::id()));
        let run = || {
            self.prepare(&folder, surroundings.shares)?;
            kernel.write_initramfs(&busybox, &folder.join("initramfs"))?;
            self.boot_until_done(&kernel, &folder, surroundings)?;
            surroundings.result.map(|to| fs::copy(folder.join("result"), to)).transpose()?;
            Ok(())
        };
        let result = run();
        setup::remove_folder(&folder)?;
        result
    }

    fn prepare(&self, folder: &Path, shares: &[PathBuf]) -> Result<()> {
        setup::remove_folder(folder)?;
        fs::create_dir_all(folder.join("bin"))?;
        fs::create_dir_all(folder.join("archives"))?;
        for program in self.programs {
            let is_archive = program.extension().is_some_and(|it| it == "tar");
            let into = folder.join(if is_archive { "archives" } else { "bin" });
            fs::copy(program, into.join(program.file_name().context("a program has no name")?))?;
        }
        // The script writes to a terminal, the serial port, wherever our own output goes. Its end hangs
        // that up and drops what is unsent, so it ends with another `stty`, which waits for the output.
        let terminal = "busybox stty -onlcr\ntrap 'busybox stty -onlcr 2>/dev/null || :' EXIT\n";
        let terminal = if self.mode == Mode::Interactive { "" } else { terminal };
        let colour = if stdout().is_terminal() { "" } else { "export NO_COLOR=1\n" };
        let mounts = String::from_iter(shares.iter().enumerate().map(|(number, path)| {
            let path = quoted(&[path.display().to_string()]);
            let options = "trans=virtio,version=9p2000.L,msize=512000,ro,cache=loose";
            format!("mkdir -p {path} && mount -t 9p -o {options} share{number} {path} || exit\n")
        }));
        Ok(fs::write(
            folder.join("script"),
            format!("{terminal}{colour}{mounts}{}\n", self.script),
        )?)
    }

    fn qemu(&self, kernel: &Kernel, folder: &Path, surroundings: &Surroundings) -> Result<Command> {
        let (&Surroundings { shares, plugin, .. }, cpus) = (surroundings, self.boot.cpus());
        let arch = self.boot.arch();
        let (machine, console, counted_cpu, emulated_cpu) = match arch {
            // Five levels of page tables, and copying byte by byte, are slow to emulate.
            Arch::X86_64 => ("pc", "ttyS0", "max", "max,la57=off,erms=off"),
            // The CPU of many arm64 servers. It has every page size, and runs 32-bit programs.
            Arch::Aarch64 => ("virt,gic-version=max", "ttyAMA0", "neoverse-n1", "neoverse-n1"),
        };
        let mut parameters =
            format!("console={console} quiet loglevel=1 panic=-1 mitigations=off agent.guest");
        if !self.boot.has_bpf_lsm() {
            parameters += " lsm=capability,yama,apparmor";
        }
        let mut qemu = command(&emulator(arch));
        qemu.args(["-machine", machine]);
        if self.mode == Mode::CountInstructions {
            parameters += " tsc=reliable";
            qemu.args(["-accel", "tcg", "-icount", "shift=0,sleep=off"]);
            // Its timer ticks once in 16 ns by default, which is too coarse to count with.
            let timer = if arch == Arch::Aarch64 { ",cntfrq=1000000000" } else { "" };
            qemu.args(["-cpu", &format!("{counted_cpu}{timer}"), "-smp", "1"]);
        } else if self.boot.has_kvm() {
            qemu.args(["-accel", "kvm", "-cpu", "host", "-smp", cpus]);
        } else {
            let accelerator = format!("tcg,thread=multi,tb-size={CODE_CACHE_MIB}");
            qemu.args(["-accel", &accelerator, "-cpu", emulated_cpu, "-smp", cpus]);
        }
        qemu.args(plugin.into_iter().flat_map(|plugin| ["-plugin", plugin]));
        qemu.args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"]);
        qemu.args(["-m", &format!("{MEMORY_MIB}M")]);
        let signals = if self.mode == Mode::Interactive { "off" } else { "on" };
        qemu.args([
            "-chardev",
            &format!("stdio,id=console,signal={signals}"),
            "-serial",
            "chardev:console",
        ]);
        qemu.arg("-kernel")
            .arg(kernel.image())
            .arg("-initrd")
            .arg(folder.join("initramfs"))
            .args(["-append", &parameters]);
        let (archives, usr) = (folder.join("archives"), userland::usr(arch)?);
        let own =
            [("usr", &*usr), ("kernel", &kernel.root), ("archives", &archives), ("job", folder)];
        let shares = shares.iter().enumerate().map(|(at, path)| (format!("share{at}"), &**path));
        for (tag, path) in own.into_iter().map(|(tag, path)| (tag.into(), path)).chain(shares) {
            let read_only = if tag == "job" { "off" } else { "on" };
            let path = path.to_string_lossy().replace(',', ",,");
            qemu.args(["-virtfs", &format!("local,mount_tag={tag},path={path},readonly={read_only},security_model=none,multidevs=remap")]);
        }
        if self.mode != Mode::Interactive {
            qemu.stdin(Stdio::null());
        }
        if self.mode == Mode::Labelled {
            qemu.stdout(Stdio::piped());
        }
        Ok(qemu)
    }

    /// The job's folder outlasts a boot, so a script can note there how far it has come.
    fn boot_until_done(
        &self,
        kernel: &Kernel,
        folder: &Path,
        surroundings: &Surroundings,
    ) -> Result<()> {
        for _ in 0..MAX_BOOTS {
            if self.boot(kernel, folder, surroundings)? == Ending::Done {
                return Ok(());
            }
            step(&format!(
                "The emulator ran stale code and crashed the guest ({})",
                self.boot.describe()
            ));
        }
        bail!("the guest ({}) crashed {MAX_BOOTS} times", self.boot.describe())
    }

    fn boot(&self, kernel: &Kernel, folder: &Path, surroundings: &Surroundings) -> Result<Ending> {
        let time_limit = surroundings.time_limit;
        step(&format!("Booting a guest: {}", self.boot.describe()));
        let name = self.boot.name();
        fs::create_dir_all(logs())?;
        let log = fs::File::options().append(true).create(true).open(logs().join(&name))?;
        let mut qemu =
            self.qemu(kernel, folder, surroundings)?.spawn().context("cannot start QEMU")?;
        let relay =
            qemu.stdout.take().map(|output| thread::spawn(move || relay(output, &name, log)));
        let started = Instant::now();
        while qemu.try_wait()?.is_none() {
            if self.mode != Mode::Interactive && started.elapsed() > time_limit {
                qemu.kill()?;
                qemu.wait()?;
                bail!("the guest was still running after {} minutes", time_limit.as_secs() / 60);
            }
            thread::sleep(Duration::from_millis(100));
        }
        let relayed = relay.map_or(Ok(Ending::Done), |relay| relay.join()).ok();
        if relayed.context("cannot show the guest's output")? == Ending::EmulatorFault
            && !self.boot.has_kvm()
        {
            return Ok(Ending::EmulatorFault);
        }
        let status = fs::read_to_string(folder.join("status"))
            .context("the guest stopped before its job ended")?;
        ensure!(
            status.trim() == "0",
            "the job in the guest ({}) exited with {}",
            self.boot.describe(),
            status.trim()
        );
        Ok(Ending::Done)
    }
}

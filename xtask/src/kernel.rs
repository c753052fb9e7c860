//! The guests' kernels, from Debian's packages, and the initramfs that boots them.

use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::setup;
use crate::shell::{Run, command};

/// What the init script needs to reach the machine's files.
const BOOT_MODULES: [&str; 3] = ["virtio_pci", "9pnet_virtio", "9p"];

#[derive(Clone, Copy)]
pub struct Series {
    pub version: &'static str,
    /// It depends on the newest image of the series.
    pub metapackage: &'static str,
}

pub const LINUX_6_1: Series = Series { version: "6.1", metapackage: "linux-image-amd64" };
pub const LINUX_6_12: Series = Series { version: "6.12", metapackage: "linux-image-6.12-amd64" };

pub struct Kernel {
    /// The unpacked package.
    pub root: PathBuf,
    pub release: String,
}

fn release_in(root: &Path) -> Result<String> {
    let modules = root.join("lib/modules");
    let entry = fs::read_dir(&modules).ok().and_then(|mut entries| entries.next()?.ok());
    Ok(entry
        .with_context(|| format!("{} has no kernel's modules", modules.display()))?
        .file_name()
        .to_string_lossy()
        .into_owned())
}

impl Series {
    fn image_package(self) -> Result<String> {
        let prefix = format!("linux-image-{}.", self.version);
        let dependencies =
            command("apt-cache").args(["depends", self.metapackage]).read().unwrap_or_default();
        let image = dependencies.split_whitespace().find(|word| word.starts_with(&prefix));
        image.map(str::to_owned).with_context(|| {
            format!(
                "this machine's packages have no Linux {0}, as Debian 12's do; unpack a Debian linux-image package with \
                 `dpkg-deb -x` into {1}/linux-{0}",
                self.version,
                setup::cache().display(),
            )
        })
    }
}

impl Kernel {
    /// Downloads it the first time.
    pub fn get(series: Series) -> Result<Self> {
        let root = setup::unpacked(&format!("linux-{}", series.version), || {
            Ok(vec![series.image_package()?])
        })?;
        let release = release_in(&root)?;
        if !root.join(format!("lib/modules/{release}/modules.dep.bin")).exists() {
            command("depmod").arg("--basedir").arg(&root).arg(&release).run()?;
        }
        Ok(Self { root, release })
    }

    pub fn image(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// The files of the boot modules and of all that they need, in the order to load them.
    fn boot_modules(&self) -> Result<Vec<String>> {
        let mut modprobe = command("modprobe");
        modprobe
            .args(["--show-depends", "--all", "--set-version", &self.release, "--dirname"])
            .arg(&self.root);
        let mut files = Vec::new();
        for file in modprobe
            .args(BOOT_MODULES)
            .read()?
            .lines()
            .filter_map(|line| line.strip_prefix("insmod "))
        {
            let file = file.trim().to_owned();
            if !files.contains(&file) {
                files.push(file);
            }
        }
        Ok(files)
    }

    pub fn write_initramfs(&self, busybox: &Path, to: &Path) -> Result<()> {
        const PROGRAM: u32 = 0o100_755;
        const FOLDER: u32 = 0o040_755;
        let mut entries = vec![
            ("init".to_owned(), PROGRAM, include_bytes!("../guest/init.sh").to_vec()),
            ("supervise.sh".to_owned(), PROGRAM, include_bytes!("../guest/supervise.sh").to_vec()),
            ("busybox".to_owned(), PROGRAM, fs::read(busybox)?),
            ("modules".to_owned(), FOLDER, Vec::new()),
        ];
        for (index, file) in self.boot_modules()?.iter().enumerate() {
            let name = file.rsplit('/').next().unwrap_or(file);
            entries.push((format!("modules/{index:02}-{name}"), PROGRAM, fs::read(file)?));
        }
        let inputs = entries.into_iter().map(|(name, mode, bytes)| {
            (cpio::NewcBuilder::new(&name).mode(mode), Cursor::new(bytes))
        });
        cpio::write_cpio(inputs, fs::File::create(to)?)?;
        Ok(())
    }
}

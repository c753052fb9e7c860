//! The comparison's other loads: random writes, a compile, ffmpeg and RSA-4096 signing.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use bench_plan::RSA_KEY;

use super::index::Index;
use crate::run::Run;
use crate::{child, meter};

pub const NAMES: [&str; 4] = ["Random writes", "A compile", "ffmpeg", "RSA-4096 signing"];
const ORIGINAL_SECONDS: u32 = 60;
const UNITS: usize = 4;
const FRAMES: u32 = 10;
const SIGNATURES: usize = 5;

pub struct Extras<'a> {
    run: &'a Run,
    index: &'a Index<'a>,
}

impl<'a> Extras<'a> {
    /// Their files are beside those of the index.
    pub fn new(run: &'a Run, index: &'a Index) -> Result<Self> {
        let folder = &index.stage.0;
        for unit in 0..UNITS {
            let name = if unit == 0 { "main".into() } else { format!("unit{unit}") };
            let source = format!(
                "#include <stdio.h>\n#include <stdlib.h>\nint {name}(void) {{ \
                 int sum = 0; for (int i = 0; i < {unit}0; i++) sum += rand() % 7; \
                 return printf(\"%d\", sum) < 0; }}\n"
            );
            fs::write(folder.join(format!("unit{unit}.c")), source)?;
        }
        fs::copy(run.prepared.join(RSA_KEY), folder.join(RSA_KEY))?;
        let extras = Self { run, index };
        extras.ffmpeg(&[
            "-f",
            "lavfi",
            "-i",
            "testsrc=size=320x240",
            "-c:v",
            "mpeg4",
            "source.avi",
        ])?;
        Ok(extras)
    }

    fn execute(&self, command: &mut Command) -> Result<()> {
        child::read(command.current_dir(&self.index.stage.0).env("TMPDIR", ".")).map(drop)
    }

    fn ffmpeg(&self, args: &[&str]) -> Result<()> {
        let (output, options) = args.split_last().unwrap_or((&"", &[]));
        let mut ffmpeg = self.run.tool("usr/bin/ffmpeg")?;
        ffmpeg.args(["-nostdin", "-y", "-loglevel", "error"]).args(options);
        self.execute(ffmpeg.args(["-frames:v", &FRAMES.to_string(), output]))
    }

    fn compile(&self) -> Result<()> {
        let sources = (0..UNITS).map(|unit| format!("unit{unit}.c"));
        self.execute(Command::new("gcc-12").args(["-O2", "-o", "compiled"]).args(sources))
    }

    fn sign(&self) -> Result<()> {
        let mut openssl = Command::new("openssl");
        openssl.args(["dgst", "-sha256", "-hex", "-sign", RSA_KEY, "words"]);
        (0..SIGNATURES).try_for_each(|_| self.execute(&mut openssl))
    }

    /// What a run of each costs, once it is warm.
    pub fn pass(&self) -> Result<Vec<f64>> {
        let loads: [&dyn Fn() -> Result<()>; 4] = [
            &|| self.index.cost("random-writes", 5000, 1, Duration::ZERO).map(drop),
            &|| self.compile(),
            &|| self.ffmpeg(&["-i", "source.avi", "-target", "ntsc-dv", "converted.dv"]),
            &|| self.sign(),
        ];
        let cost = |load: &dyn Fn() -> Result<()>| {
            load()?;
            meter::repeat_for(self.run.span(1.0, ORIGINAL_SECONDS), || meter::spent(self.run, load))
        };
        loads.into_iter().map(cost).collect()
    }
}

//! A generated C project that is built as the kernel is: each object includes many headers along a
//! search path, and a shell then turns its dependencies into a file of their own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::child;

pub const UNITS: usize = 4;
pub const HEADERS: usize = 300;
const FUNCTIONS: usize = 10;

const MAKEFILE: &str = "\
built-in.a: $(patsubst %.c,%.o,$(wildcard *.c))
\t@rm -f $@; ar cDPrST $@ $^
%.o: %.c
\t@set -e; gcc-12 -Wp,-MMD,.$@.d -nostdinc -Iarch/include -Iinclude -O2 -c -o $@ $<; \\
\tsed 's/^/deps_/' .$@.d > .$@.cmd; rm -f .$@.d
";

pub struct Project(PathBuf);

fn header(number: usize) -> String {
    let accessor = |field| {
        format!(
            "static inline long get{number}_{field}(const struct item{number} *it) \
             {{ return it ? it->fields[{field}] + {number} : -1; }}\n"
        )
    };
    let accessors = String::from_iter((0..4).map(accessor));
    format!(
        "#ifndef HEADER{number}\n#define HEADER{number}\n\
         struct item{number} {{ struct item{number} *next; long fields[4]; }};\n{accessors}#endif\n"
    )
}

fn unit(number: usize) -> String {
    let includes = (0..HEADERS).map(|it| format!("#include <linux/header{it}.h>\n"));
    let function = |it| {
        format!(
            "long sum{number}_{it}(struct item{it} *it) {{ long sum = 0; for (; it; it = it->next) \
             sum += get{it}_0(it) > get{it}_1(it) ? get{it}_2(it) : sum % get{it}_3(it); return sum; }}\n"
        )
    };
    includes.chain((0..FUNCTIONS).map(function)).collect()
}

impl Project {
    pub fn generate(folder: PathBuf) -> Result<Self> {
        for part in ["include/linux", "arch/include"] {
            fs::create_dir_all(folder.join(part))?;
        }
        for number in 0..HEADERS {
            fs::write(folder.join(format!("include/linux/header{number}.h")), header(number))?;
        }
        for number in 0..UNITS {
            fs::write(folder.join(format!("unit{number}.c")), unit(number))?;
        }
        fs::write(folder.join("Makefile"), MAKEFILE)?;
        Ok(Self(folder))
    }

    /// Builds all of it, with every object at once.
    pub fn build(&self) -> Result<()> {
        let mut make = Command::new("make");
        make.args(["--always-make", "--no-builtin-rules", &format!("--jobs={UNITS}")]);
        child::read(child::fix_addresses_of(make.current_dir(&self.0).env("TMPDIR", "."))).map(drop)
    }
}

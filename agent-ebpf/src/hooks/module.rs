//! Kernel modules, from a file (`finit_module`) or from memory (`init_module`).

use agent_common::facts::Fact;
use agent_common::kind::Kind;
use agent_common::records::{ModuleLoad, ModuleName};

use super::plain_result;
use crate::call::{Call, programs};
use crate::event::Event;
use crate::settings::{self, fact};
use crate::task::Task;
use crate::walk::Location;
use crate::{awaited, ring};

programs! {
    security ModuleFile "module_file" => module_file;
    security ModuleData "module_data" => module_data;
    tracepoint ModuleName "module_name" => module_name;
    returning ModuleResult "module_result" => |call| plain_result(call, Kind::ModuleLoad);
}

/// `kernel_read_file(struct file *file, enum kernel_read_file_id id, bool contents)`
#[inline(always)]
fn module_file<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let purpose = call.arg(1) as u32 as usize;
    let compressed =
        settings::has(Fact::ReadingCompressedModule) && purpose == fact!(ReadingCompressedModule);
    if purpose != fact!(ReadingModule) && !compressed {
        return None;
    }
    let location = Location::of_file(call.pointer(0)?)?;
    Event::new(Kind::ModuleLoad, Task::current()?, call.now).await_result(
        0,
        0,
        #[inline(always)]
        |event| event.send_with_path(ModuleLoad { from_file: 1 }, location),
    );
    Some(())
}

/// `kernel_load_data(enum kernel_load_data_id id, bool contents)`
#[inline(always)]
fn module_data<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    if call.arg(0) as u32 as usize != fact!(LoadingModule) {
        return None;
    }
    Event::new(Kind::ModuleLoad, Task::current()?, call.now).await_result(
        0,
        0,
        #[inline(always)]
        |event| event.send(|payload| *payload = ModuleLoad { from_file: 0 }),
    );
    Some(())
}

/// `module_load(struct module *mod)`
#[inline(always)]
fn module_name(call: Call<true>) -> Option<()> {
    let name = call.pointer(0)?.untyped().at(fact!(ModuleName));
    ring::send_fixed(Kind::ModuleName, |record: &mut ModuleName| {
        record.header = ring::header(Kind::ModuleName, awaited::current_tid(), call.now);
        name.copy_to(&raw mut record.name);
    });
    Some(())
}

//! What gets into the kernel or comes out of it: modules, BPF programs, helpers and USB devices.

use agent_common::facts::Fact;
use agent_common::kind::Kind;
use agent_common::payloads::{BpfLoad, Helper, ModuleLoad, Usb};
use agent_common::records::{MAX_PATH, ModuleName};

use crate::bpf::settings::{self, fact, field};
use crate::entry::call::{Call, plain_result, programs};
use crate::kernel::constants::BPF_PROG_LOAD;
use crate::kernel::inode;
use crate::kernel::location::Location;
use crate::kernel::ptr::Untyped;
use crate::kernel::task::current_tid;
use crate::records::awaited::NOTHING;
use crate::records::draft::Memory;
use crate::ring;

programs! {
    security ModuleFile "module_file" => module_file;
    security ModuleData "module_data" => module_data;
    tracepoint ModuleName "module_name" => module_name;
    returning ModuleResult "module_result" => |call| plain_result(call, Kind::ModuleLoad);
    security BpfLoad "bpf_load" => bpf_load;
    returning BpfLoadResult "bpf_load_result" => |call| plain_result(call, Kind::BpfLoad);
    entering UsermodeHelper "usermode_helper" => usermode_helper;
    entering UsbAdd "usb_add" => |call| usb(call, true);
    entering UsbRemove "usb_remove" => |call| usb(call, false);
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
    let file = call.pointer(0)?;
    let (location, node) = (Location::of_file(file)?, file.follow(field!(FileInode))?);
    call.event(Kind::ModuleLoad)?.awaiting(NOTHING).send_with(
        #[inline(always)]
        |payload: &mut ModuleLoad| {
            payload.from_file = 1;
            inode::write_id(node, &mut payload.file);
        },
        |draft| draft.path(location),
    )
}

/// `kernel_load_data(enum kernel_load_data_id id, bool contents)`
#[inline(always)]
fn module_data<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    if call.arg(0) as u32 as usize != fact!(LoadingModule) {
        return None;
    }
    call.event(Kind::ModuleLoad)?.awaiting(NOTHING).send(|payload| *payload = ModuleLoad::default())
}

/// `module_load(struct module *mod)`
#[inline(always)]
fn module_name(call: Call<true>) -> Option<()> {
    let name = call.pointer(0)?.untyped().at(fact!(ModuleName));
    ring::send_fixed(Kind::ModuleName, |record: &mut ModuleName| {
        record.header = ring::header(Kind::ModuleName, current_tid(), call.now);
        name.copy_to(&raw mut record.name);
    });
    Some(())
}

/// Of `prog_name` in `union bpf_attr`, whose layout is part of the kernel's stable interface.
const BPF_NAME_OFFSET: usize = 48;

/// `bpf(int cmd, union bpf_attr *attr, unsigned int size)`
#[inline(always)]
fn bpf_load<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    if call.arg(0) as u32 != BPF_PROG_LOAD {
        return None;
    }
    let attributes = call.pointer(1)?.untyped();
    let [program_type, instructions] = attributes.get(0);
    let load = BpfLoad { name: attributes.get(BPF_NAME_OFFSET), program_type, instructions };
    call.event(Kind::BpfLoad)?.awaiting(NOTHING).send(|payload| *payload = load)
}

/// `call_usermodehelper_exec(struct subprocess_info *sub_info, int wait)`
#[inline(always)]
fn usermode_helper<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let helper = call.pointer(0)?;
    let (path, list) =
        (helper.get(field!(HelperPath)), Untyped::new(helper.get(field!(HelperArgs)))?);
    let wait = (call.arg(1) as u32).into();
    call.event(Kind::UsermodeHelper)?.send_with(
        |payload| *payload = Helper { wait },
        #[inline(always)]
        |draft| {
            draft.string::<MAX_PATH>(Memory::Kernel, path);
            draft.arguments(Memory::Kernel, |index| list.get(index * 8));
        },
    )
}

const MAX_DEVICE_NAME: usize = 64;

/// `bus_probe_device(struct device *dev)`, and `bus_remove_device`
///
/// The USB core may be a module that isn't loaded yet, so this hooks the driver core instead.
#[inline(always)]
fn usb<const TYPED: bool>(call: Call<TYPED>, is_added: bool) -> Option<()> {
    let device = call.pointer(0)?;
    let type_name = Untyped::new(device.follow(field!(DeviceType))?.get(field!(DeviceTypeName)))?;
    if type_name.get::<u64>(0) != u64::from_ne_bytes(*b"usb_devi") {
        return None;
    }
    let name = device.get(field!(DeviceName));
    call.event(Kind::Usb)?.send_with(
        |payload| *payload = Usb { is_added: is_added.into() },
        |draft| draft.string::<MAX_DEVICE_NAME>(Memory::Kernel, name),
    )
}

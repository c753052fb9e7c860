//! Writes the running kernel's facts, and the places of arguments, into the programs' instructions.
//!
//! Reading them from a global would cost every use two instructions, and leave a dead branch that
//! the verifier is slow to remove. This also links calls to kernel functions, which aya can't.

use ::object::read::elf::ElfFile64;
use ::object::{LittleEndian, Object, ObjectSection, SectionKind};
use agent_common::facts::{FIELD_BIAS, MISSING, MISSING_FACT_HELPER};
use agent_common::hooks::{ARGUMENT_BIAS, Hook, MAX_ARGS};
use zerocopy::IntoBytes;

use crate::layout::Layout;

/// An instruction's low half is its opcode, two registers and an offset. Its high half is a number.
const MOVE: u32 = 0xb7;
const DESTINATION_BITS: u32 = 0x0f00;
const LOAD: u8 = 0x61;
const SIZE_BITS: u8 = 0x18;
const LOAD_WORD: u8 = LOAD | SIZE_BITS;
const CALL_HELPER: u32 = 0x85;
const CALL_KERNEL_FUNCTION: u32 = 0x2085;
/// `r0 = r1`
const RETURN_FIRST_ARGUMENT: u32 = 0x10bf;

/// Where a kprobe finds a function's arguments, in `struct pt_regs`.
const ARGUMENT_REGISTERS: [u16; MAX_ARGS] = match cfg!(target_arch = "aarch64") {
    true => [0, 8, 16, 24, 32, 40],
    false => [112, 104, 96, 88, 72, 64],
};

/// A copy of the object for the kernel with this layout. `None` if it is damaged.
pub fn fitted(object: &[u8], layout: &Layout) -> Option<Vec<u64>> {
    let (mut copy, facts) = (vec![0_u64; object.len().div_ceil(8)], &layout.settings.facts);
    copy.as_mut_bytes()[..object.len()].copy_from_slice(object);
    let file = ElfFile64::<LittleEndian>::parse(object).ok()?;
    for section in file.sections().filter(|it| it.kind() == SectionKind::Text) {
        let offsets = argument_offsets(section.name().ok()?, layout);
        let (start, length) = section.file_range()?;
        for word in copy.get_mut(start as usize / 8..)?.get_mut(..length as usize / 8)? {
            let argument = || patch_argument(*word, offsets.as_ref()?);
            *word =
                patch(*word, facts).or(patch_load(*word, facts)).or_else(argument).unwrap_or(*word);
        }
    }
    Some(copy)
}

/// Where the program in that section, as in `lsm/connect`, finds each argument in its context.
fn argument_offsets(section: &str, layout: &Layout) -> Option<[u16; MAX_ARGS]> {
    let (prefix, name) = section.split_once('/')?;
    let hook = Hook::ALL.iter().position(|hook| hook.name() == name)?;
    let [typed, in_registers] = layout.arg_positions[hook];
    Some(match prefix {
        "kprobe" | "kretprobe" => in_registers.map(|it| ARGUMENT_REGISTERS[usize::from(it)]),
        _ => typed.map(|it| u16::from(it) * 8),
    })
}

/// What replaces an instruction, if it loads an argument or asks for its offset.
fn patch_argument(instruction: u64, offsets: &[u16; MAX_ARGS]) -> Option<u64> {
    let offset = |request: i32| {
        let index = request.wrapping_add(ARGUMENT_BIAS.into());
        offsets.get(index as usize).map(|&it| u64::from(it))
    };
    let operand = match instruction as u8 {
        LOAD_WORD => offset(((instruction >> 16) as i16).into())? << 16,
        opcode if u32::from(opcode) == MOVE => offset((instruction >> 32) as i32)? << 32,
        _ => return None,
    };
    Some(operand | instruction & 0xffff)
}

/// The number of the fact that a load with this offset asks for, if there is such a fact.
fn field_at(offset: i16) -> usize {
    (i32::from(offset) + FIELD_BIAS as i32) as usize
}

/// What replaces an instruction, if it loads a member at a fact's offset.
fn patch_load(instruction: u64, facts: &[u32]) -> Option<u64> {
    let is_load = instruction as u8 & !SIZE_BITS == LOAD && instruction >> 32 == 0;
    let fact = field_at((instruction >> 16) as i16);
    Some(match i16::try_from(*facts.get(fact).filter(|_| is_load)?) {
        Ok(offset) => (offset as u64) << 16 | instruction & 0xffff,
        Err(_) => (u64::from(MISSING_FACT_HELPER) + fact as u64) << 32 | u64::from(CALL_HELPER),
    })
}

/// What replaces an instruction, if it asks for a fact.
fn patch(instruction: u64, facts: &[u32]) -> Option<u64> {
    let (operation, helper) = (instruction as u32, (instruction >> 32) as u32);
    let value = *facts.get(helper.wrapping_sub(MISSING_FACT_HELPER) as usize)?;
    let (operation, number) = match (operation & !DESTINATION_BITS, value) {
        (MOVE, MISSING) => (CALL_HELPER, helper),
        (MOVE, _) => (operation, value),
        (CALL_HELPER, MISSING) => (RETURN_FIRST_ARGUMENT, 0),
        (CALL_HELPER, _) => (CALL_KERNEL_FUNCTION, value),
        _ => return None,
    };
    Some(u64::from(number) << 32 | u64::from(operation))
}

#[cfg(test)]
mod tests {
    use agent_common::facts::Fact;

    use super::*;
    use crate::btf::Types;
    use crate::btf::tests::Builder;

    #[test]
    fn a_request_becomes_its_value_or_a_call_that_names_it() {
        let facts = [24, MISSING];
        assert_eq!(patch(0x0bad_0000_0000_03b7, &facts), Some(0x0000_0018_0000_03b7));
        assert_eq!(patch(0x0bad_0001_0000_03b7, &facts), Some(0x0bad_0001_0000_0085));
        assert_eq!(patch(0x0bad_0000_0000_0085, &facts), Some(0x0000_0018_0000_2085));
        assert_eq!(patch(0x0bad_0001_0000_0085, &facts), Some(0x0000_0000_0000_10bf));
        assert_eq!(patch(0x0bad_0002_0000_03b7, &facts), None, "there is no such fact");
        assert_eq!(patch(0x0bad_0000_0000_0307, &facts), None, "it is an addition");
    }

    #[test]
    fn a_load_gets_its_offset_or_becomes_a_call_that_names_it() {
        let facts = [24, MISSING, 0x8000];
        assert_eq!(patch_load(0x8544_2179, &facts), Some(0x0018_2179));
        assert_eq!(patch_load(0x8545_2169, &facts), Some(0x0bad_0001_0000_0085));
        assert_eq!(patch_load(0x8546_2169, &facts), Some(0x0bad_0002_0000_0085), "it is too far");
        assert_eq!(patch_load(0x8544_217b, &facts), None, "it is a store");
        assert_eq!(patch_load(0xfff8_a179, &facts), None, "it is of the stack");
    }

    #[test]
    fn an_argument_gets_its_place() {
        let offsets = &[0, 104, 0, 0, 0, 0];
        assert_eq!(patch_argument(0x8533_2179, offsets), Some(0x0068_2179));
        assert_eq!(patch_argument(0xffff_8533_0000_03b7, offsets), Some(0x0068_0000_03b7));
        assert_eq!(patch_argument(0x8538_2179, offsets), None, "there is no such argument");
    }

    #[test]
    fn every_request_in_the_code_is_answered_and_nothing_else_changes() {
        let requests = |object: &[u8]| {
            let functions = aya_obj::Object::parse(object).unwrap().functions.into_values();
            let instructions = functions.flat_map(|function| function.instructions);
            let fact = |number: i32| (number as u32).wrapping_sub(MISSING_FACT_HELPER) as usize;
            let is_argument = |it: i32| (it.wrapping_add(ARGUMENT_BIAS.into()) as usize) < MAX_ARGS;
            let is_request = |it: &aya_obj::generated::bpf_insn| {
                fact(it.imm).min(field_at(it.off)) < Fact::COUNT
                    || is_argument(it.imm)
                    || is_argument(it.off.into())
            };
            instructions.filter(is_request).count()
        };
        let object = &crate::object::object().unwrap();
        let mut layout = Layout::of(&Types::parse(&Builder::new().bytes()).unwrap(), &[], false);
        layout.settings.facts.fill(8);
        let fitted = fitted(object, &layout).unwrap();
        let pairs = object.as_chunks().0.iter().zip(&fitted);
        let changed = pairs.filter(|&(old, new)| *old != new.to_le_bytes()).count();
        assert!(changed > 0);
        assert_eq!((requests(object), requests(fitted.as_bytes())), (changed, 0));
    }
}

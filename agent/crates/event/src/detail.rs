//! The part of an event that depends on its kind.

use std::rc::Rc;

use agent_common::account::Account;
use agent_common::payloads::{self as payload, FileCall, FileId};
use serde::Serialize;
use zerocopy::{Immutable, IntoBytes};

use crate::bytes::Text;
use crate::dns::Answer;
use crate::lead::Leads;
use crate::lifecycle::Lifecycle;
use crate::malware::Malware;
use crate::process::{Args, Process};
use crate::response::Response;
use crate::violation::Violation;

/// Room for the largest payload that is kept as [`Detail::Plain`].
const PLAIN_WORDS: usize = 9;

/// What an event says besides who, when and with which outcome.
///
/// A kind needs a variant of its own only if other stages read or change its detail, or if it has
/// several texts. Any other is [`Self::Plain`].
#[derive(Clone, Debug)]
pub enum Detail {
    /// There is nothing more to say.
    None,
    /// What the kernel sent, as it came.
    Plain {
        /// The payload that the kind's row declares, then zeros.
        payload: [u64; PLAIN_WORDS],
        /// Empty for a kind that has none.
        text: Text,
    },
    /// An exec. The program itself is the actor's.
    Exec(Box<ExecContext>),
    /// A program that didn't start, or that the kernel starts as a helper.
    Command {
        /// The name that was to be run, unresolved.
        program: Text,
        /// The first of its arguments.
        args: Args,
        /// For a helper, the kernel's `UMH_*` flags.
        wait: Option<u32>,
    },
    /// A connect to a Unix socket.
    Unix {
        /// As given. An abstract one starts with `@`.
        address: Vec<u8>,
    },
    /// A DNS answer.
    Dns(Box<Answer>),
    /// A call on a file.
    File {
        /// Its numbers.
        call: FileCall,
        /// The file's path, or for a rename or a link, its new one.
        path: Text,
        /// The old path, a symlink's content, or written data.
        second: Text,
    },
    /// A change of a file's times.
    Times {
        /// Its numbers.
        times: payload::Times,
        /// The file's path.
        path: Text,
        /// Whether the same process has made the file.
        is_own: bool,
    },
    /// A change of a file's extended attributes or flags.
    Attribute(Box<AttributeChange>),
    /// Where a program's standard input and output have come to lead.
    Streams(Box<Leads>),
    /// The agent's own state.
    Lifecycle(Box<Lifecycle>),
    /// A response.
    Response(Box<Response>),
    /// A mount.
    Mount {
        /// Its numbers.
        call: payload::Mount,
        /// The mount point.
        point: Text,
        /// The device, or the path that is bound or moved.
        source: Text,
        /// The filesystem's type.
        filesystem: Text,
    },
    /// The load of a kernel module.
    Module {
        /// `None` if it is loaded from memory.
        file: Option<(Text, FileId)>,
        /// It comes in a later record, unless the kernel refuses the module before that.
        name: Option<Vec<u8>>,
    },
    /// A USB device.
    Usb {
        /// False if it is removed.
        is_added: bool,
        /// Its name in sysfs, as in `1-2`.
        device: Vec<u8>,
    },
    /// A sign of a rootkit.
    Rootkit(Finding),
    /// A violation of a policy.
    Violation(Box<Violation>),
    /// The result of a scan.
    Malware(Box<Malware>),
}

impl Detail {
    /// Of the calls that the kernel made without running that hook.
    pub fn skipped_checks(hook: &str, count: u64) -> Self {
        Self::plain(
            payload::SkippedChecks { count },
            Text { bytes: hook.into(), ..Text::default() },
        )
    }

    #[inline]
    pub(crate) fn plain<P: IntoBytes + Immutable>(payload: P, text: Text) -> Self {
        const { assert!(size_of::<P>() <= PLAIN_WORDS * 8, "give this kind its own variant") };
        let mut words = [0; PLAIN_WORDS];
        words.as_mut_bytes()[..size_of::<P>()].copy_from_slice(payload.as_bytes());
        Self::Plain { payload: words, text }
    }
}

/// What an exec's event says besides the program.
#[derive(Clone, Debug)]
pub struct ExecContext {
    /// The version of the file that runs, for its digests.
    pub file: FileId,
    /// Bits of `payloads::executable`.
    pub traits: u64,
    /// The account that the look-ups are charged to.
    pub account: Account,
    /// Standard input and output.
    pub streams: [Stream; 2],
    /// The few environment variables that are shown.
    pub variables: Args,
    /// The identity of the executable's file.
    pub identity: u64,
    /// That of its content.
    pub fingerprint: u64,
    /// Where the program came from.
    pub source: Source,
    /// The process that wrote the script, or else the executable.
    pub writer: Option<Rc<Process>>,
    /// Whether a networked process wrote the file that the first operand names.
    pub names_download: bool,
    /// Where its standard input and output lead.
    pub leads: Leads,
}

/// What the records alone tell of where a program came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// An overlay's lower layer.
    Image,
    /// The executable is newer than the agent or the image. It may still be a package's.
    Changed,
    /// The agent has seen its script written.
    WrittenScript,
    /// It was there before the agent. It may be a package's.
    Unknown,
}

/// What a `file_attribute` event says.
#[derive(Clone, Debug)]
pub struct AttributeChange {
    pub call: payload::Attribute,
    pub path: Text,
    /// Empty for a change of flags.
    pub name: Text,
    /// The start of the value that is set.
    pub value: Text,
}

/// What a standard descriptor is open on.
#[derive(Clone, Debug)]
pub struct Stream {
    /// As the kernel described it.
    pub open: payload::Stream,
    /// Its path, if it has one and that is known.
    pub path: Option<Rc<Text>>,
}

/// A sign of a rootkit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// The check that found it, as in `hidden_module`.
    pub check: &'static str,
    /// A module's name, a slot's number, or `/proc`.
    pub subject: String,
    /// Where it points, in hexadecimal.
    pub address: Option<String>,
}

/// What a look-up off the event loop has found.
#[derive(Debug)]
pub enum Found {
    /// The digests of a program or a module, in hexadecimal.
    Digests {
        /// Always computed.
        sha256: String,
        /// Only with `--hash md5`.
        md5: Option<String>,
        /// Whether an installed package has this content at this path.
        is_packaged: bool,
    },
    /// What sysfs says of a USB device.
    Usb {
        /// In hexadecimal.
        vendor_id: Option<String>,
        /// In hexadecimal.
        product_id: Option<String>,
        /// As the device claims.
        manufacturer: Option<String>,
        /// As the device claims.
        product: Option<String>,
        /// As the device claims.
        serial: Option<String>,
    },
}

//! Names for system calls, whose numbers depend on the CPU.

/// The system calls that hooks tell apart.
#[derive(Clone, Copy, PartialEq)]
pub enum CallName {
    Exec,
    ExecAt,
    Mknod,
    Open,
    Read,
    Write,
    /// `writev` and `pwritev`
    WriteVector,
    /// `pwritev2`
    WriteWithFlags,
    Fallocate,
    SubmitAio,
    SendFile,
    Ptrace,
    ProcessVmRead,
    ProcessVmWrite,
    PidfdGetfd,
    SocketCall,
    /// `clone`, `clone3` and `unshare`
    NewNamespace,
    Splice,
    OpenTree,
    /// `fspick` and `mount_setattr`
    ChangeMount,
    /// `fsconfig`
    ConfigureMount,
}

# The benchmark's three policies for AppArmor, but for the metadata addresses, which it can't name.
abi <abi/3.0>,

profile agent-bench-always-allow flags=(attach_disconnected, mediate_deleted) {
  file,
  network,
  signal,
  ptrace,
  capability,
  mount,
  umount,
  pivot_root,
}

profile agent-bench-runtime-default flags=(attach_disconnected, mediate_deleted) {
  file,
  network,
  signal,
  ptrace peer=agent-bench-runtime-default,
  capability,
  umount,

  deny mount,
  deny /proc/{sysrq-trigger,kmem,kcore,**/mem} rw,
  deny /sys/{firmware,devices/virtual/powercap,kernel/security}/** rw,
}

profile agent-bench-enhance-protect flags=(attach_disconnected, mediate_deleted) {
  file,
  network,
  signal,
  ptrace peer=agent-bench-enhance-protect,
  capability chown dac_override fowner fsetid kill setgid setuid setpcap net_bind_service net_raw
             sys_chroot mknod audit_write setfcap,

  deny mount,
  deny umount,
  deny /proc/{sysrq-trigger,kmem,kcore,**/mem} rw,
  deny /sys/{firmware,devices/virtual/powercap,kernel/security}/** rw,
  deny /proc/{partitions,**/mountinfo,**/mounts,**/net/arp} r,
  deny /{,var/}run/secrets/kubernetes.io/serviceaccount/** r,
  deny /**/{release_agent,devices.allow,cgroup.procs,devices/tasks,runc} w,
}

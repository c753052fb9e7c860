- rule: module-from-unusual-place
  setup: head -c 4096 /dev/zero >/tmp/a.ko; install -D /tmp/a.ko /usr/lib/modules/6/a.ko
  plain: insmod /tmp/a.ko || true
  python: libc().syscall(FINIT_MODULE, os.open('/tmp/a.ko', 0), b'', 0)
  near: insmod /usr/lib/modules/6/a.ko || true
- rule: module-from-memory
  python: libc().init_module(bytes(4096), 4096, b'')
  near: modprobe no-such || true
- rule: container-loads-module
  container: true
  setup: head -c 4096 /dev/zero >/tmp/a.ko; install -D /tmp/a.ko /usr/lib/modules/6/a.ko
  plain: insmod /tmp/a.ko || true
  python: libc().init_module(bytes(4096), 4096, b'')
  near: insmod /usr/lib/modules/6/a.ko || true
- rule: bpf-program-from-temporary-folder
  setup: cp /usr/bin/perl /var/tmp/a
  plain: /var/tmp/a -e 'syscall($ENV{BPF} + 0, 5, my $empty = "\0" x 64, 64)'
  near: perl -e 'syscall($ENV{BPF} + 0, 5, my $empty = "\0" x 64, 64)'
- rule: kernel-memory-opened
  setup: mknod /dev/mem c 1 3; cp /usr/bin/cat /usr/sbin/dmidecode
  plain: '@cat /dev/mem'
  python: open('/dev/mem', 'rb').read()
  near: /usr/sbin/dmidecode /dev/mem
- rule: kernel-protection-changed
  plain: '@sysctl -w kernel.randomize_va_space=0'
  python: open('/proc/sys/kernel/kptr_restrict', 'w').write('0')
  near: sysctl -w kernel.kptr_restrict=2 kernel.randomize_va_space=2
- rule: kernel-runs-temporary-file
  plain: echo /tmp/a >/proc/sys/kernel/modprobe; @perl -e 'socket(S, 11, 5, 0)'
  near: echo /usr/bin/true >/proc/sys/kernel/modprobe; perl -e 'socket(S, 11, 5, 0)'
- rule: kernel-request-key-used
  plain: echo h | @tee /proc/sysrq-trigger
  python: open('/proc/sysrq-trigger', 'w').write('h')
  near: cat /proc/sys/kernel/sysrq

- rule: process-memory-written
  python: import ctypes; word = ctypes.c_long(); part = (ctypes.c_ulong * 2)(ctypes.addressof(word), 8); child = os.fork() or os.read(os.pipe()[0], 1); assert libc().process_vm_writev(child, part, 1, part, 1, 0) == 8
  near: strace -o /dev/null true
- rule: login-process-inspected
  setup: cp /usr/bin/sleep /usr/bin/ssh-agent
  plain: ssh-agent 60 & until grep -q ssh /proc/$!/comm; do sleep 0.1; done; @dd if=/proc/$!/mem count=0
  python: child = os.posix_spawnp('ssh-agent', ['a', '60'], {}); open(f'/proc/{child}/mem')
  near: sleep 60 & dd if=/proc/$!/mem count=0
- rule: process-memory-opened
  plain: sleep 60 & @dd if=/proc/$!/mem count=0
  python: child = os.posix_spawnp('sleep', ['sleep', '60'], {}); assert libc().ptrace(16, child, 0, 0) == 0
  near: strace -f -o /dev/null true
- rule: temporary-library-preloaded
  plain: LD_PRELOAD=/lib/a.so:/tmp/b.so @cat /dev/null
  python: |-
    os.execve('/usr/bin/true', ['true'], {'LD_PRELOAD': '/dev/shm/a.so'})
  near: LD_PRELOAD=/opt/tmp/b.so cat /dev/null
- rule: posing-as-kernel-thread
  plain: |-
    @dash -c 'printf kworker/0:1 >/proc/self/comm'
  python: libc().prctl(15, b'[kworker/0:1]')
  near: printf worker-1 >/proc/self/comm

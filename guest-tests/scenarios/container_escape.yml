- rule: release-agent-set
  setup: mkdir /tmp/cgroup
  plain: echo a | @tee -a /tmp/cgroup/release_agent
  python: open('/tmp/cgroup/release_agent', 'a')
  near: echo 1 >/tmp/cgroup/notify_on_release
- rule: kernel-helper-changed
  setup: cp /usr/bin/tee /usr/lib/systemd/systemd-sysctl
  plain: echo a | @tee -a /proc/sys/kernel/core_pattern
  python: open('/proc/sys/kernel/core_pattern', 'a')
  near: echo core | /usr/lib/systemd/systemd-sysctl /proc/sys/kernel/core_pattern
- rule: container-mounts-disk
  container: true
  plain: '@mount -t ext4 /dev/sda1 /opt || true'
  python: libc().mount(b'/dev/vda', b'/opt', b'ext4', 0, None)
  near: mount -t tmpfs none /opt
- rule: container-enters-init
  container: true
  plain: '@nsenter -t 1 -u true'
  near: nsenter -t $$ -u true
- rule: container-enters-namespace
  container: true
  plain: '@nsenter -t 1 -m true'
  python: assert libc().setns(os.open('/proc/1/ns/mnt', 0), 0) == 0
  near: nsenter -t 1 -n true
- rule: container-enters-namespace
  way: By BusyBox
  container: true
  plain: busybox nsenter -t 1 -m true
- rule: container-changes-root
  container: true
  setup: mkdir /host /opt/empty; mount --rbind / /host
  plain: '@chroot /host true'
  python: os.chroot('/proc/1/root')
  near: perl -e 'chroot "/opt/empty" or die; chroot "/" or die'
- rule: container-talks-to-runtime
  container: true
  plain: '@curl -s --unix-socket /run/docker.sock http://a/ || true'
  python: socket(1).connect_ex('/run/containerd/containerd.sock')
  near: curl -s --unix-socket /run/app.sock http://a/ || true
- rule: container-runtime-replaced
  container: true
  setup: mkdir -p /host/usr/sbin
  plain: echo a | @tee -a /host/usr/sbin/runc
  python: open('/host/usr/sbin/runc', 'a')
  near: echo a >/host/usr/sbin/runc.log
- rule: container-given-host-root
  plain: '@docker run -v /:/host a'
  near: docker run -v /srv:/srv a
- rule: container-runs-new-program
  container: true
  plain: '@cp /usr/bin/true /usr/bin/a; a'
  python: copy('/usr/bin/true', '/opt/a'); os.execv('/opt/a', ['a'])
  near: cp /usr/bin/true /opt/a; /usr/bin/true
- rule: container-with-host-access
  container: true
  setup: cp /usr/bin/timeout /usr/sbin/runc
  plain: runc 9 @cat /dev/null
  near: timeout 9 cat /dev/null
- rule: container-entry-point-changed
  container: true
  setup: echo a >/entrypoint.sh
  plain: echo a | @tee -a /entrypoint.sh
  python: open('/entrypoint.sh', 'a')
  near: cat /entrypoint.sh
- rule: container-installs-package
  container: true
  plain: '@apk add a'
  near: apk info
- rule: device-file-made
  plain: '@mknod /tmp/a b 8 0'
  python: os.mknod('/tmp/a', 0o60600, os.makedev(8, 0))
  near: mknod /tmp/a c 1 3

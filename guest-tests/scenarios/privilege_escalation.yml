- rule: root-by-unknown-means
  setup: install -m 4755 /usr/bin/true /opt/sudo; install -m 4755 /usr/bin/true /usr/bin/sudo
  plain: setpriv --reuid 1000 @dash -c '/opt/sudo; true'
  python: os.setuid(1000); os.spawnv(os.P_WAIT, '/opt/sudo', ['sudo'])
  near: setpriv --reuid 1000 sh -c '/usr/bin/sudo; true'
- rule: setuid-shell
  setup: install -m 4755 /usr/bin/dash /opt/a; install -m 4755 /usr/bin/true /usr/bin/passwd; cp /usr/bin/timeout /usr/bin/su
  plain: setpriv --reuid 1000 su 9 /opt/a -pc true
  python: os.setuid(1000); os.execv('/opt/a', ['a', '-pc', 'true'])
  near: setpriv --reuid 1000 passwd
- rule: setuid-bit-set
  plain: cp /usr/bin/true /opt/a; @chmod u+s /opt/a
  python: os.open('/opt/a', os.O_CREAT | os.O_WRONLY, 0o4755)
  near: mkdir /opt/shared; chmod g+s /opt/shared
- rule: sudo-rules-changed
  setup: cp /usr/bin/tee /usr/sbin/visudo
  plain: echo a | @tee -a /etc/sudoers.d/a
  python: open('/etc/sudoers.d/a', 'a')
  near: visudo /etc/sudoers.d/a
- rule: account-files-changed
  setup: cp /usr/bin/tee /usr/sbin/vipw
  plain: echo a | @tee -a /etc/passwd
  python: open('/etc/passwd', 'a')
  near: vipw -a /etc/passwd
- rule: pkexec-without-arguments
  setup: cp /usr/bin/true /usr/bin/pkexec
  plain: perl -e 'exec {"/usr/bin/pkexec"} ""'
  python: libc().execve(b'/usr/bin/pkexec', None, None)
  near: pkexec
- rule: root-capability-given-to-file
  setup: cp /usr/bin/true /opt/a
  plain: '@setcap cap_setuid+ep /opt/a'
  near: setcap cap_net_raw+ep /opt/a
- rule: file-capability-set
  setup: cp /usr/bin/true /opt/a
  plain: '@setcap cap_sys_admin+ep /opt/a'
  python: os.setxattr('/opt/a', 'security.capability', bytes([1, 0, 0, 2, 128]) + bytes(15))
  near: setcap cap_net_bind_service+ep /opt/a
- rule: system-file-opened-to-all
  plain: '@chmod o+w /etc/passwd'
  python: os.chmod('/etc/shadow', 0o644)
  near: chmod 600 /etc/shadow; chmod 777 /opt
- rule: symlink-to-secrets
  plain: '@ln -s /etc /tmp/a'
  python: os.symlink('/etc/shadow', '/tmp/a')
  near: ln -s /etc/hostname /tmp/a
- rule: sudo-exploit-arguments
  plain: |-
    @sudo '-u#-1' id
  near: sudo '-u#1' id
- rule: search-for-setuid
  plain: '@find /opt -perm -4000'
  python: |-
    [os.stat('/opt/' + name).st_mode & 0o4000 for name in os.listdir('/opt')]
  missed: [python]
  near: find /opt -perm -0400

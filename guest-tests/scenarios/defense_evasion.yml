- rule: log-wiped
  way: Emptied
  plain: ': | @tee /var/log/auth.log'
  python: open('/var/log/auth.log', 'w')
  near: echo a >>/var/log/auth.log; echo a >/var/log/new.log
- rule: log-wiped
  way: Truncated
  setup: echo a >/var/log/app.log
  plain: '@truncate -s 0 /var/log/app.log'
  python: os.truncate('/var/log/app.log', 0)
- rule: log-wiped
  way: Removed
  setup: cp /usr/bin/rm /usr/sbin/logrotate
  plain: '@rm /var/log/auth.log'
  python: os.unlink('/var/log/auth.log')
  near: logrotate /var/log/auth.log
- rule: log-wiped
  way: Overwritten
  plain: '@shred /var/log/auth.log'
  python: open('/var/log/auth.log', 'r+').write('b')
- rule: log-wiped
  way: Edited
  plain: '@sed -i /a/d /var/log/auth.log'
  python: os.rename('/var/log/auth.log', '/tmp/a')
- rule: history-cleared
  way: Removed
  plain: '@rm /root/.bash_history'
  python: os.unlink('/root/.bash_history')
  near: echo a >>/root/.bash_history; echo a >/root/new; mv /root/new /root/.bash_history
- rule: history-cleared
  way: Emptied
  plain: ': | @tee /root/.bash_history'
  python: open('/root/.bash_history', 'w')
- rule: history-cleared
  way: Linked
  plain: '@ln -sf /dev/null /root/.bash_history'
  python: os.symlink('/dev/null', '/root/.zsh_history')
- rule: history-cleared
  way: Turned off in a running shell
  plain: unset HISTFILE
  missed: [plain]
- rule: times-set-back
  plain: '@touch -r /usr/bin/true -d 2001-01-01 /opt/a'
  python: os.utime('/etc/hostname', (0, 0))
  near: touch /etc/hostname; cp -p /usr/bin/true /opt/a; tar -cf - /usr/bin/true | tar -xf - -C /opt
- rule: file-flags-changed
  setup: echo a >/dev/shm/a
  plain: '@chattr +i /dev/shm/a'
  python: import fcntl; fcntl.ioctl(os.open('/dev/shm/a', 0), 0x40086602, bytes([0x20, 0, 0, 0]))
  near: chattr +d /dev/shm/a
- rule: file-shredded
  setup: echo a >/opt/a
  plain: '@shred -u /opt/a'
  python: open('/opt/a', 'r+').write('b'); os.unlink('/opt/a')
  missed: [python]
  near: shred --version
- rule: security-service-stopped
  plain: '@systemctl stop auditd'
  near: systemctl stop nginx; systemctl restart auditd
- rule: security-service-stopped
  way: Killed by name
  plain: '@killall rsyslogd'
  near: killall -HUP rsyslogd
- rule: auditing-turned-off
  plain: '@auditctl -D'
  near: auditctl -l
- rule: security-settings-changed
  plain: echo a | @tee -a /etc/rsyslog.conf
  python: open('/etc/rsyslog.conf', 'a')
  near: echo a >/etc/rsyslog.txt
- rule: firewall-turned-off
  plain: '@iptables -F'
  near: iptables -L
- rule: root-certificate-added
  setup: mkdir -p /etc/pki/ca-trust/source
  plain: echo a | @tee -a /etc/pki/ca-trust/source/a.crt
  python: open('/etc/pki/ca-trust/source/a.crt', 'a')
  near: echo a >/etc/pki/a.crt
- rule: hosts-file-changed
  plain: echo a | @tee -a /etc/hosts
  python: open('/etc/hosts', 'a')
  near: cat /etc/hosts
- rule: file-hidden-in-dev
  plain: echo a | @tee -a /dev/.a
  python: open('/dev/.a', 'a')
  near: echo a >/dev/shm/a; echo a >/dev/null
- rule: process-hidden-by-mount
  plain: '@mount --bind /opt /proc/$$'
  python: assert libc().mount(b'none', b'/proc/%d' % os.getpid(), b'tmpfs', 0, None) == 0
  near: mount --bind /dev/null /proc/timer_list

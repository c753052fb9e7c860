- rule: cron-job-written
  setup: cp /usr/bin/timeout /usr/bin/dpkg
  plain: echo a | @tee -a /etc/cron.d/a
  python: open('/etc/cron.d/a', 'a')
  near: dpkg 9 tee /etc/cron.d/a
- rule: cron-job-written
  way: Moved into place
  plain: echo a >/opt/a; @mv /opt/a /var/spool/cron/crontabs/root
  near: echo a >/opt/a; mv /opt/a /etc/cron.d.old
- rule: crontab-installed
  plain: echo '* * * * * true' | @crontab -
  near: echo '* * * * * true' | crontab -u alice -
- rule: systemd-unit-written
  setup: cp /usr/bin/tee /usr/bin/systemctl
  plain: echo a | @tee -a /etc/systemd/system/a.service
  python: open('/etc/systemd/system/a.service', 'a')
  near: /usr/bin/systemctl /etc/systemd/system/a.service
- rule: transient-timer-started
  plain: '@systemd-run --on-calendar=hourly /opt/a'
  near: systemd-run --scope /opt/a
- rule: authorized-keys-changed
  plain: echo a | @tee -a /root/.ssh/authorized_keys
  python: open('/root/.ssh/authorized_keys', 'a')
  near: echo a >>/root/.ssh/known_hosts
- rule: shell-startup-changed
  plain: echo a | @tee -a /root/.bashrc
  python: open('/root/.bashrc', 'a')
  near: echo a >>/root/.vimrc
- rule: preload-list-changed
  plain: echo | @tee -a /etc/ld.so.preload
  python: open('/etc/ld.so.preload', 'a')
  near: echo a >/etc/ld.so.cache~
- rule: pam-changed
  plain: echo a | @tee -a /etc/pam.d/sshd
  python: open('/etc/pam.d/sshd', 'a')
  near: cat /etc/pam.d/other
- rule: boot-script-written
  plain: echo a | @tee -a /etc/rc.local
  python: open('/etc/rc.local', 'a')
  near: echo a >/etc/rc.local.txt
- rule: ssh-server-settings-changed
  plain: echo a | @tee -a /etc/ssh/sshd_config
  python: open('/etc/ssh/sshd_config', 'a')
  near: echo a >>/etc/ssh/ssh_config
- rule: root-hook-written
  setup: mkdir -p /etc/apt/apt.conf.d
  plain: echo a | @tee -a /etc/apt/apt.conf.d/99a
  python: open('/etc/apt/apt.conf.d/99a', 'a')
  near: echo a >/etc/apt/notes
- rule: library-path-changed
  plain: echo a | @tee -a /etc/ld.so.conf
  python: open('/etc/ld.so.conf', 'a')
  near: echo a >/etc/ld.so.conf.old
- rule: system-program-changed
  plain: '@cp /usr/bin/true /usr/bin/ps'
  python: copy('/usr/bin/true', '/tmp/a'); os.symlink('/tmp/a', '/usr/sbin/a')
  near: mkdir /opt/bin; cp /usr/bin/true /opt/bin/a
- rule: boot-files-changed
  setup: mkdir -p /boot/grub
  plain: echo a | @tee -a /boot/grub/grub.cfg
  python: open('/boot/grub/grub.cfg', 'a')
  near: echo a >/boot/notes
- rule: python-startup-hook-written
  setup: mkdir /opt/site-packages
  plain: echo a | @tee -a /opt/site-packages/a.pth
  python: open('/opt/site-packages/a.pth', 'a')
  near: echo a >/opt/weights.pth
- rule: web-shell-written
  setup: install -d -o 33 /var/www
  plain: echo a | setpriv --reuid 33 @tee /var/www/a.php
  python: os.setuid(33); open('/var/www/a.jsp', 'w')
  near: echo a | setpriv --reuid 33 tee /var/www/a.png
- rule: second-root-account
  plain: '@useradd -ou 0 toor'
  near: useradd -u 1001 bob
- rule: second-root-account
  way: An ordinary account
  plain: useradd bob
  missed: [plain]
- rule: account-given-admin-rights
  plain: '@usermod -aG sudo alice'
  near: usermod -aG users alice

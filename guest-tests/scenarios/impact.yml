- rule: disk-opened
  setup: mknod /dev/sda c 1 3
  plain: '@dd if=/dev/zero of=/dev/sda count=1'
  python: open('/dev/sda', 'wb')
  near: wc /dev/sda
- rule: system-folder-removed
  plain: '@rm -rf /home'
  python: import shutil; shutil.rmtree('/home')
  missed: [python]
  near: rm -rf /home/alice
- rule: files-encrypted
  plain: for n in 0 1 2 3 4 5 6 7 8 9; do echo a >/opt/$n; @mv /opt/$n /opt/$n.locked; done
  python: |-
    [open(f'/opt/{n}.enc', 'w') for n in range(10)]
  near: echo a >/opt/a.enc

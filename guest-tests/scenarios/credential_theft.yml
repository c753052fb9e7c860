- rule: password-hashes-read
  setup: cp /usr/bin/cat /usr/sbin/unix_chkpwd
  plain: '@cat /etc/shadow'
  python: open('/etc/shadow', 'rb').read()
  near: unix_chkpwd /etc/shadow; tar -cf /tmp/a.tar /etc; grep -r a /etc || true
- rule: password-hashes-read
  way: By an installed program
  setup: cp /usr/bin/wc /opt/monitor
  plain: /opt/monitor /etc/../etc/shadow
- rule: password-hashes-swept
  plain: '@tar -cf /tmp/a.tar /etc'
  near: tar -cf /tmp/a.tar /etc/hostname
- rule: password-hashes-linked
  setup: cp /usr/bin/ln /usr/bin/passwd
  plain: '@ln /etc/shadow /tmp/a'
  python: os.link('/etc/shadow', '/tmp/a')
  near: passwd /etc/shadow /etc/shadow.1
- rule: ssh-key-copied
  setup: echo a | tee /root/.ssh/id_ed25519 /root/.ssh/id_ed25519.pub
  plain: '@cat /root/.ssh/id_ed25519'
  python: open('/root/.ssh/id_ed25519', 'rb').read()
  near: cat /root/.ssh/id_ed25519.pub; tar -cf /tmp/a.tar /root
- rule: ssh-key-copied
  way: With its folder
  setup: echo a >/root/.ssh/id_rsa
  plain: '@tar -cf /tmp/a.tar /root/.ssh'
- rule: cloud-credentials-copied
  setup: mkdir /root/.aws; echo a >/root/.aws/credentials; cp /usr/bin/wc /usr/bin/aws
  plain: '@cat /root/.aws/credentials'
  python: open('/root/.aws/credentials', 'rb').read()
  near: aws /root/.aws/credentials
- rule: stored-passwords-copied
  setup: echo a >/root/.git-credentials
  plain: '@cat /root/.git-credentials'
  python: open('/root/.git-credentials', 'rb').read()
  near: wc /root/.git-credentials
- rule: service-account-token-copied
  setup: mkdir -p /run/secrets/serviceaccount/..1; echo a >/run/secrets/serviceaccount/..1/token
  plain: '@cat /run/secrets/serviceaccount/..1/token'
  python: open('/run/secrets/serviceaccount/..1/token', 'rb').read()
  near: wc /run/secrets/serviceaccount/..1/token
- rule: environment-of-process-read
  plain: '@cat /proc/1/environ'
  python: open('/proc/1/environ', 'rb').read()
  near: wc /proc/1/environ
- rule: history-searched
  plain: '@cat /root/.bash_history'
  python: open('/root/.bash_history', 'rb').read()
  near: grep -r a /root
- rule: instance-credentials-requested
  plain: '@wget -qO- http://127.0.0.1:8080/meta-data/iam/security-credentials/'
  near: wget -qO- http://127.0.0.1:8080/meta-data/hostname
- rule: search-for-private-keys
  plain: |-
    @grep -r 'BEGIN RSA PRIVATE KEY' /opt || true
  near: grep -r 'PUBLIC KEY' /opt || true
- rule: search-for-private-keys
  way: By name
  plain: '@find /opt -iname .aws/credentials'
- rule: packet-socket-opened
  plain: |-
    @perl -e 'socket(S, 17, 3, 768) or die'
  python: socket(2, 3, 6)
  near: perl -e 'socket(S, 2, 3, 1) or die'
- rule: keyboard-opened
  setup: mkdir /dev/input; mknod /dev/input/event0 c 1 3
  plain: '@cat /dev/input/event0'
  python: open('/dev/input/event0', 'rb').read()
  near: wc /dev/input/event0
- rule: password-guessing
  plain: for word in a b c d e; do echo $word | @sudo -kS id; done
  python: |-
    [os.spawnvp(os.P_WAIT, 'sudo', ['sudo', '-S', 'id']) for _ in range(5)]
  near: for word in a b c d e; do sudo id; done

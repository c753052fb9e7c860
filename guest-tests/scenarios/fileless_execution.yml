- rule: program-run-from-memory
  python: fd = os.memfd_create('a'); os.write(fd, open('/usr/bin/true', 'rb').read()); os.execv(f'/proc/self/fd/{fd}', ['a'])
  near: /usr/bin/true
- rule: deleted-program-run
  plain: '@cp /usr/bin/true /opt/a; exec 3</opt/a; @rm /opt/a; /proc/self/fd/3'
  python: copy('/usr/bin/true', '/opt/a'); fd = os.open('/opt/a', 0); os.unlink('/opt/a'); os.execve(fd, ['a'], {})
  near: cp /usr/bin/true /opt/a; exec 3</opt/a; /proc/self/fd/3
- rule: program-in-shared-memory
  plain: '@cp /usr/bin/true /dev/shm/a; /dev/shm/a'
  python: copy('/usr/bin/true', '/dev/shm/a'); os.execv('/dev/shm/a', ['a'])
  near: echo a >/dev/shm/a; cat /dev/shm/a
- rule: program-in-shared-memory
  way: A script
  plain: echo true >/dev/shm/a; @dash /dev/shm/a
- rule: hidden-temporary-program
  plain: mkdir /tmp/.x; @cp /usr/bin/true /tmp/.x/a; /tmp/.x/a
  python: copy('/usr/bin/true', '/var/tmp/.a'); os.execv('/var/tmp/.a', ['a'])
  near: mkdir /tmp/.mount_App; cp /usr/bin/true /tmp/.mount_App/a; /tmp/.mount_App/a
- rule: download-piped-to-shell
  plain: '@curl -s http://127.0.0.1:8080/ | @dash'
  python: exec(download('/').decode().replace('id', 'pass'))
  missed: [python]
  near: curl -s http://127.0.0.1:8080/ | sh -c 'wc -l'
- rule: download-piped-to-shell
  way: Through other programs
  plain: |-
    @wget -qO- http://127.0.0.1:8080/ | @tr -d '\r' | @bash -s a
  python: import subprocess; a = subprocess.Popen(['wget', '-qO-', 'http://127.0.0.1:8080/'], stdout=-1); subprocess.run(['sh'], stdin=a.stdout)
- rule: download-piped-to-shell
  way: As an argument
  plain: |-
    @bash -c 'sh -c "$(wget -qO- http://127.0.0.1:8080/)"'
- rule: download-piped-to-shell
  way: As an argument, in a running shell
  plain: sh -c "$(wget -qO- http://127.0.0.1:8080/)"
  missed: [plain]
- rule: decoded-text-piped-to-shell
  plain: |-
    @dash -c 'echo aWQ= | base64 -d | sh'
  near: sh -c 'echo aWQ= | base64 -d | cat'
- rule: decoded-text-run
  plain: echo aWQ= | @base64 -d | @dash
  near: echo aWQ= | base64 -d | sh -c cat
- rule: loader-runs-temporary-file
  plain: cp /usr/bin/true /tmp/a; /usr/lib/*/ld-linux-*.so.? /tmp/a
  near: cp /usr/bin/true /tmp/a; /usr/lib/*/ld-linux-*.so.? --verify /tmp/a
- rule: downloaded-program-run
  plain: '@curl -so /tmp/a http://127.0.0.1:8080/true; @chmod +x /tmp/a; /tmp/a'
  python: open('/tmp/a', 'wb').write(download('/true')); os.chmod('/tmp/a', 0o755); os.execv('/tmp/a', ['a'])
  near: curl -so /tmp/a http://127.0.0.1:8080/true; cp /usr/bin/true /tmp/b; /tmp/b
- rule: downloaded-program-run
  way: Redirected, and moved
  plain: '@wget -qO- http://127.0.0.1:8080/true >/tmp/a; @mv /tmp/a /opt/b; chmod +x /opt/b; /opt/b'
- rule: downloaded-program-run
  way: Through a pipeline
  plain: '@wget -qO- http://127.0.0.1:8080/ | @tee /opt/a; chmod +x /opt/a; /opt/a'
- rule: downloaded-program-run
  way: Given to a shell
  plain: cd /tmp; @wget -qO a.sh http://127.0.0.1:8080/; @dash ./a.sh
  python: open('/tmp/a', 'wb').write(download('/')); os.execv('/bin/sh', ['sh', '/tmp/a'])
  near: cd /tmp; wget -qO a.sh http://127.0.0.1:8080/; cat a.sh
- rule: tool-run-under-another-name
  plain: '@cp /usr/bin/dash /opt/crond; echo >>/opt/crond; /opt/crond -c true; rm /opt/crond'
  python: copy('/usr/bin/dash', '/opt/a'); os.execv('/opt/a', ['a', '-c', 'true'])
  near: cp /usr/bin/true /opt/crond; /opt/crond
- rule: program-with-misleading-name
  plain: mkdir /opt/...; @cp /usr/bin/true /opt/.../a; /opt/.../a
  python: os.execv('/usr/bin/true', ['[kworker/0:1]'])
  near: true '[kworker/0:1]'; /usr/bin/true '[kworker/0:1]'

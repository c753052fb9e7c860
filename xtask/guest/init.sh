#!/busybox sh
# Process 1 of a guest. It builds a root in memory that borrows the machine's /usr, read-only.
set -e
/busybox mkdir -p /bin /root
/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done

mount -t tmpfs -o mode=755,size=80% root /root
cd /root
mkdir -p archives dev etc job kernel opt/bin proc root run sys tmp usr var/log
chmod 1777 tmp
for folder in bin lib lib32 lib64 sbin; do ln -s "usr/$folder" "$folder"; done
share() { mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$2" "$1" "$1"; }
share usr ro,cache=loose
share kernel ro,cache=loose
# They are large, and few tests read them, so they stay out of the guest's memory.
share archives ro,cache=loose
for archive in archives/*.tar; do [ ! -e "$archive" ] || ln -s "/$archive" opt/bin/; done
# Without a cache there is no read-ahead, and this copy takes 25 times as long.
share job ro,cache=loose
cp /busybox job/bin/* opt/bin/
umount job
share job rw

mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t securityfs securityfs sys/kernel/security
mount -t debugfs debugfs sys/kernel/debug
mount -t tracefs tracefs sys/kernel/tracing
mount -t devtmpfs devtmpfs dev
mkdir dev/pts dev/shm
mount -t devpts devpts dev/pts
mount -t tmpfs shm dev/shm
ln -s /proc/self/fd dev/fd
ip link set lo up
hostname guest

printf '%s\n' root:x:0:0::/root:/bin/bash alice:x:1000:1000::/tmp:/bin/bash nobody:x:65534:65534::/:/bin/false >etc/passwd
printf '%s\n' root:x:0: alice:x:1000: nogroup:x:65534: >etc/group
cp /supervise.sh opt/
exec switch_root /root /opt/bin/busybox sh /opt/supervise.sh

/* Preloaded into wrk, this records the CPU time of each of its connects.
 * CONNECT_TIMES names a zeroed file of 32-bit numbers: the count, then the times. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static uint32_t *slots;
static size_t slot_count;

__attribute__((constructor)) static void map_slots(void) {
    const char *path = getenv("CONNECT_TIMES");
    int file = path ? open(path, O_RDWR) : -1;
    off_t bytes = lseek(file, 0, SEEK_END);
    slots = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (slots == MAP_FAILED) {
        perror("cannot map the file that CONNECT_TIMES names");
        _exit(1);
    }
    slot_count = bytes / sizeof *slots;
    close(file);
}

/* The thread's own, since the server that a connect wakes may take the CPU from it. */
static uint64_t cpu_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

int connect(int socket, __CONST_SOCKADDR_ARG address, socklen_t length) {
    /* The first two readings show what a reading costs. */
    uint64_t before = cpu_time(), start = cpu_time();
    int result = syscall(SYS_connect, socket, address.__sockaddr__, length);
    uint64_t spent = cpu_time() - start, reading = start - before;
    size_t slot = __atomic_add_fetch(slots, 1, __ATOMIC_RELAXED);
    if (slot < slot_count)
        slots[slot] = spent > reading ? spent - reading : spent;
    return result;
}

/* Loaded by LD_PRELOAD: adds offsets to the clocks that a process reads, and takes them off the
 * deadlines that it hands to the kernel.
 *
 * Environment: LOCK_TEST_CLOCK_OFFSETS names the file that holds `struct offsets`.
 * Nothing here allocates or locks, since an allocator reads the clock while it sets itself up. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define BILLION 1000000000LL
/* Later deadlines mean "never", and would overflow in nanoseconds. */
#define FAR_SECONDS (6 * BILLION)

/* The definition that this file hides. */
#define NEXT(name) ({ \
    static void *found; \
    if (!found) found = dlsym(RTLD_NEXT, #name); \
    (__typeof__(&name))found; \
})

/* The writer fills the idle slot and then flips one byte, so that no reader sees half a number. */
struct offsets {
    uint8_t current;
    _Alignas(8) struct { int64_t wall, monotonic; } slots[2];
};

static const volatile struct offsets *shared;

__attribute__((constructor)) static void map_offsets(void) {
    const char *path = getenv("LOCK_TEST_CLOCK_OFFSETS");
    int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    void *mapped = mmap(NULL, sizeof *shared, PROT_READ, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED) {
        perror("cannot map LOCK_TEST_CLOCK_OFFSETS");
        _exit(1);
    }
    close(file);
    shared = mapped;
}

static int64_t offset_of(clockid_t clock) {
    if (!shared) return 0;
    int slot = __atomic_load_n(&shared->current, __ATOMIC_ACQUIRE);
    switch (clock) {
    case CLOCK_REALTIME:
    case CLOCK_REALTIME_COARSE:
        return shared->slots[slot].wall;
    case CLOCK_MONOTONIC:
    case CLOCK_MONOTONIC_RAW:
    case CLOCK_MONOTONIC_COARSE:
        return shared->slots[slot].monotonic;
    default:
        return 0;
    }
}

static int64_t nanoseconds(struct timespec time) {
    return time.tv_sec * BILLION + time.tv_nsec;
}

static struct timespec plus(struct timespec time, int64_t offset) {
    if (offset == 0 || time.tv_sec > FAR_SECONDS) return time;
    int64_t sum = nanoseconds(time) + offset;
    return sum < 0 ? (struct timespec){0} : (struct timespec){sum / BILLION, sum % BILLION};
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = NEXT(clock_gettime)(clock, now);
    if (result == 0) *now = plus(*now, offset_of(clock));
    return result;
}

int gettimeofday(struct timeval *restrict now, void *restrict zone) {
    struct timespec exact;
    if (zone) *(struct timezone *)zone = (struct timezone){0};
    if (clock_gettime(CLOCK_REALTIME, &exact) != 0) return -1;
    *now = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
    return 0;
}

time_t time(time_t *copy) {
    struct timespec now;
    if (clock_gettime(CLOCK_REALTIME, &now) != 0) return -1;
    if (copy) *copy = now.tv_sec;
    return now.tv_sec;
}

/* A clock that fell back during a wait has not reached the deadline, so the wait goes on. */
static int sleep_until(clockid_t clock, struct timespec deadline) {
    for (;;) {
        int64_t offset = offset_of(clock);
        struct timespec real = plus(deadline, -offset);
        int error = NEXT(clock_nanosleep)(clock, TIMER_ABSTIME, &real, NULL);
        if (error || offset_of(clock) >= offset) return error;
    }
}

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *left) {
    if (flags & TIMER_ABSTIME) return sleep_until(clock, *time);
    int ordinary = time->tv_sec >= 0 && time->tv_sec < BILLION && time->tv_nsec >= 0
        && time->tv_nsec < BILLION && (clock == CLOCK_MONOTONIC || clock == CLOCK_REALTIME);
    if (!ordinary) return NEXT(clock_nanosleep)(clock, flags, time, left);
    /* The kernel measures a length on the monotonic clock, whichever of the two is named. */
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    struct timespec deadline = plus(now, nanoseconds(*time));
    int error = sleep_until(CLOCK_MONOTONIC, deadline);
    if (error == EINTR && left) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        *left = plus(deadline, -nanoseconds(now));
    }
    return error;
}

int nanosleep(const struct timespec *length, struct timespec *left) {
    int error = clock_nanosleep(CLOCK_MONOTONIC, 0, length, left);
    if (error) errno = error;
    return error ? -1 : 0;
}

/* Rust's standard library makes its timed waits through this function. */
long syscall(long number, ...) {
    long word[6];
    va_list arguments;
    va_start(arguments, number);
    for (int index = 0; index < 6; index++) word[index] = va_arg(arguments, long);
    va_end(arguments);

    int operation = (int)word[1];
    if (number != SYS_futex || (operation & FUTEX_CMD_MASK) != FUTEX_WAIT_BITSET || !word[3])
        return NEXT(syscall)(number, word[0], word[1], word[2], word[3], word[4], word[5]);
    clockid_t clock = operation & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    for (;;) {
        int64_t offset = offset_of(clock);
        struct timespec real = plus(*(const struct timespec *)word[3], -offset);
        long result = NEXT(syscall)(number, word[0], word[1], word[2], &real, word[4], word[5]);
        if (result != -1 || errno != ETIMEDOUT || offset_of(clock) >= offset) return result;
    }
}

#ifdef __GLIBC__
/* jemalloc's background thread waits here, and would spin once the wall clock was set back. */
int pthread_cond_timedwait(pthread_cond_t *restrict condition, pthread_mutex_t *restrict mutex,
                           const struct timespec *restrict deadline) {
    /* A condition does not tell its clock, but no uptime is as long as thirty years. */
    clockid_t clock = deadline->tv_sec > BILLION ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    int64_t offset = offset_of(clock);
    struct timespec real = plus(*deadline, -offset);
    int error = pthread_cond_clockwait(condition, mutex, clock, &real);
    /* Callers must expect to be woken for nothing. */
    return error == ETIMEDOUT && offset_of(clock) < offset ? 0 : error;
}
#endif

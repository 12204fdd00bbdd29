/* A disk that fails on request, loaded into a real service with LD_PRELOAD.
 *
 * It covers the regular files below $FAULTY_DIR. A test orders a fault by making $FAULTY_ORDER a symbolic link to
 * "MODE SUFFIX", which strikes files whose names end in SUFFIX:
 *
 *   full          every write stores half and fails with ENOSPC, until the link is removed
 *   write-lost    one write stores nothing and fails
 *   write-stored  one write stores everything and fails
 *   sync-lost     one sync drops all that the file got since its last sync, and fails
 *   sync-stored   one sync works and fails
 *   power         at the next sync, every file drops what was not synced and the process dies
 *
 * A fault that strikes once removes the link, so that the test can tell.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FILES 4096

/* For each descriptor with unsynced writes, its file and the size that the file had before them. Both services only
 * ever append, so cutting a file back to that size is what losing the writes means. */
static struct {
    ino_t inode;
    off_t size;
} unsynced[FILES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool is_covered(int fd, char *path) {
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    const char *directory = getenv("FAULTY_DIR");
    return fd < FILES && directory && strncmp(path, directory, strlen(directory)) == 0;
}

static bool is_ordered(const char *mode, const char *path, bool once) {
    char order[64] = {0};
    const char *link = getenv("FAULTY_ORDER");
    if (!link || readlink(link, order, sizeof order - 1) < 0 || strncmp(order, mode, strlen(mode)) != 0) return false;
    const char *suffix = order + strlen(mode) + 1;
    return strcmp(path + strlen(path) - strlen(suffix), suffix) == 0 && (!once || unlink(link) == 0);
}

static void lose_unsynced(int fd) {
    struct stat file;
    if (fstat(fd, &file) == 0 && file.st_ino == unsynced[fd].inode && ftruncate(fd, unsynced[fd].size) != 0) abort();
}

static ssize_t faulty_write(long call, int fd, const void *bytes, size_t count, off_t offset) {
    char path[PATH_MAX];
    struct stat file;
    if (!is_covered(fd, path) || fstat(fd, &file) != 0) return syscall(call, fd, bytes, count, offset);
    pthread_mutex_lock(&lock);
    if (unsynced[fd].inode != file.st_ino) {
        unsynced[fd].inode = file.st_ino;
        unsynced[fd].size = file.st_size;
    }
    int error = 0;
    if (is_ordered("full", path, false)) {
        error = ENOSPC;
        count /= 2;
    } else if (is_ordered("write-lost", path, true)) {
        error = EIO;
        count = 0;
    } else if (is_ordered("write-stored", path, true)) {
        error = EIO;
    }
    ssize_t written = syscall(call, fd, bytes, count, offset);
    pthread_mutex_unlock(&lock);
    if (error) errno = error;
    return error ? -1 : written;
}

static int faulty_sync(long call, int fd) {
    char path[PATH_MAX];
    if (!is_covered(fd, path)) return (int)syscall(call, fd);
    pthread_mutex_lock(&lock);
    if (is_ordered("power", path, true)) {
        for (int other = 0; other < FILES; other++) lose_unsynced(other);
        raise(SIGKILL);
    }
    bool is_lost = is_ordered("sync-lost", path, true);
    if (is_lost) lose_unsynced(fd);
    bool fails = is_lost || is_ordered("sync-stored", path, true);
    int result = (int)syscall(call, fd);
    unsynced[fd].inode = 0;
    pthread_mutex_unlock(&lock);
    if (fails) errno = EIO;
    return fails ? -1 : result;
}

ssize_t write(int fd, const void *bytes, size_t count) { return faulty_write(SYS_write, fd, bytes, count, 0); }
ssize_t pwrite(int fd, const void *bytes, size_t count, off_t at) { return faulty_write(SYS_pwrite64, fd, bytes, count, at); }
ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t at) { return pwrite(fd, bytes, count, at); }
int fsync(int fd) { return faulty_sync(SYS_fsync, fd); }
int fdatasync(int fd) { return faulty_sync(SYS_fdatasync, fd); }
